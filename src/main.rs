fn main() -> std::process::ExitCode {
    latticed::cli::main()
}
