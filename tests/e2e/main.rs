//! Scenarios on real clusters, one module a topic. `docs/lab.md` explains how to run and write them.

mod lab;

fn main() -> std::process::ExitCode {
    // They start in this order, so long ones come first.
    let topics = [
        lab::scenarios(), //
    ];
    unmoor_lab::scenario::main(env!("CARGO_BIN_EXE_lab"), topics.into_iter().flatten().collect())
}
