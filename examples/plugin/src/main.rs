//! The stock agent with four more plugins. Each registers itself.

mod append;
mod heartbeat;
mod numbered;
mod truncate;

fn main() -> std::process::ExitCode {
    flumen::main()
}
