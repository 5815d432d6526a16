fn main() -> std::process::ExitCode {
    latticed::main(latticed::Plugins::new())
}
