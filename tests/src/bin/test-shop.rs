//! The `shop` program again, since Cargo builds for a package's tests only that package's own binaries.

fn main() -> std::process::ExitCode {
    shop::main()
}
