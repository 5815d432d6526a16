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

/// Points arguments at scripts that lie beside the file in `folder`, since commands run in `project`.
pub(super) fn look_beside(command: &mut Command, folder: &Path, project: &Path) {
    let Command::Arguments(arguments) = command else { return };
    for argument in arguments {
        let path = folder.join(argument.source().trim_start_matches("./"));
        // A bare name is a program on the PATH.
        if argument.source().contains(['/', '.'])
            && is_script(&project.join(&path))
            && let Ok(found) = Template::try_from(path.to_string_lossy().into_owned())
        {
            *argument = found;
        }
    }
}
