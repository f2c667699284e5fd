//! The same program under the name that makes it `kubectl unmoor`.

fn main() -> std::process::ExitCode {
    unmoor::cli::main()
}
