//! The scripts that a command names. Editing one changes the command.

use super::template::Template;
use super::values::Command;
use crate::digest::Digest;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const EXTENSIONS: [&str; 16] = [
    "sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "awk", "jq",
    "sed", "R",
];

/// Data files do not count: a command that appends to its log has not been edited.
fn is_script(path: &Path) -> bool {
    let known =
        path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known));
    path.metadata()
        .is_ok_and(|file| file.is_file() && (known || file.permissions().mode() & 0o111 != 0))
}

/// The words of a command line that could be paths.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || "\"';|&()<>".contains(c))
        .chain([line])
        .filter(|word| !word.is_empty())
}

pub(super) fn named_by<'a>(
    command: &'a Command,
    project: &'a Path,
) -> impl Iterator<Item = &'a str> {
    let line = if let Command::Shell(line) = command { Some(line.as_str()) } else { None };
    let lines = line.into_iter().chain(command.templates().iter().map(Template::source));
    lines.flat_map(words).filter(move |word| is_script(&project.join(word)))
}

pub(super) fn digest(path: &Path) -> Digest {
    Digest::of(std::fs::read(path))
}

/// Programs whose arguments are scripts. To any other, `notes.sh` may be mere text.
const INTERPRETERS: [&str; 16] = [
    "sh", "bash", "zsh", "python", "node", "deno", "bun", "uv", "ruby", "perl", "php", "lua",
    "awk", "jq", "sed", "Rscript",
];

/// The path of the script that `word` names to `program`, if that lies beside `file`. Commands run in `project`.
pub(super) fn beside(word: &str, program: &str, file: &Path, project: &Path) -> Option<String> {
    let name =
        program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    // A bare name is a program on the PATH.
    let is_path = if word == program {
        word.contains(['/', '.'])
    } else {
        word.starts_with("./") || INTERPRETERS.contains(&name)
    };
    let path = file.parent()?.join(word.trim_start_matches("./"));
    (is_path && is_script(&project.join(&path))).then(|| path.to_string_lossy().into_owned())
}

pub(super) fn look_beside(command: &mut Command, file: &Path, project: &Path) {
    match command {
        Command::Arguments(arguments) => {
            let program = arguments[0].source().to_owned();
            for argument in arguments {
                if let Some(Ok(found)) =
                    beside(argument.source(), &program, file, project).map(Template::try_from)
                {
                    *argument = found;
                }
            }
        }
        // Only the program and its first argument: the rest of a line is the shell's business.
        Command::Shell(line) => {
            let program = line.split_whitespace().next().unwrap_or_default();
            let words = line.trim_start().split_inclusive(char::is_whitespace).enumerate().map(
                |(at, piece)| {
                    let (word, space) = piece.split_at(piece.trim_end().len());
                    let found = (at < 2).then(|| beside(word, program, file, project)).flatten();
                    found.map_or(piece.to_owned(), |path| {
                        format!("'{}'{space}", path.replace('\'', r"'\''"))
                    })
                },
            );
            *line = words.collect();
        }
    }
}
