//! The `flumen` program.

fn main() -> std::process::ExitCode {
    flumen::main()
}
