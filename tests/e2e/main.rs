//! Scenarios on real clusters, one module a topic. `docs/lab.md` explains how to run and write them.

mod drain;
mod faults;
mod gate;
mod guards;
mod lab;
mod refusals;
mod rollout;
mod trial;
mod upgrade;

fn main() -> std::process::ExitCode {
    // They start in this order, so long ones come first.
    let topics = [
        upgrade::scenarios(),
        rollout::scenarios(),
        faults::scenarios(),
        guards::scenarios(),
        drain::scenarios(),
        refusals::scenarios(),
        gate::scenarios(),
        lab::scenarios(), // Checks the lab, not unmoor.
    ];
    unmoor_lab::scenario::main(env!("CARGO_BIN_EXE_lab"), topics.into_iter().flatten().collect())
}
