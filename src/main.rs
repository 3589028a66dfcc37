//! Summerhouse's tools that need no topology.

fn main() -> std::process::ExitCode {
    summerhouse::tools()
}
