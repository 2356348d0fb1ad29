//! `cargo run -p shop`

fn main() -> std::process::ExitCode {
    shop::main()
}
