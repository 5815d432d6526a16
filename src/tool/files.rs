//! The built-in tools that read and write files. They block, so they run off the runtime's thread.

use super::workspace::{Access, Workspace};
use super::{RESULT_BYTES, ROOM, refuse, text_of};
use crate::config::{Builtin, SCRUBBED, Secrets};
use crate::failure::{Failure, Result};
use crate::limits;
use crate::text::excerpt;
use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};
use serde_json::Value;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

/// Bounds a search of a huge tree.
const MOST_VISITED: usize = 200_000;

pub(super) fn call(
    tool: Builtin,
    arguments: &Value,
    workspace: &Workspace,
    secrets: &Secrets,
) -> Result<String> {
    let written = arguments["path"].as_str().unwrap_or(".");
    let access = if tool.is_idempotent() { Access::Read } else { Access::Write };
    let path = workspace.resolve(written, access)?;
    let failed = |error: std::io::Error| refuse(format!("`{}`: {error}", excerpt(written, 200)));
    if access == Access::Read && !workspace.root.exists() {
        if !workspace.is_usual {
            return Err(refuse(format!(
                "this agent's `cwd`, {}, does not exist",
                workspace.root.display()
            )));
        } else if path == Path::new(".") {
            return Ok("The workspace is empty.".into());
        }
    }
    let files = Files { workspace };
    let text = |name| text_of(arguments, name);
    let holds_secret = |content: String| secrets.scrub(&content) != content;
    let put = text(if tool == Builtin::WriteFile { "content" } else { "new" });
    if put.contains(SCRUBBED) && files.read_lossily(&path).is_ok_and(holds_secret) {
        return Err(refuse(format!(
            "nothing was written: the file holds a secret that you are shown as {SCRUBBED}, and writing \
             that would destroy the real value; use edit_file on only the text around it"
        )));
    }
    match tool {
        Builtin::ReadFile => {
            files.read(&path).map(|content| lines(&content, arguments)).map_err(failed)
        }
        Builtin::ListDir => files.list(&path).map_err(failed),
        Builtin::Glob => {
            let pattern = text("pattern").trim_start_matches("./");
            let glob = globset::GlobBuilder::new(pattern)
                .literal_separator(true)
                .build()
                .map_err(bad_pattern)?
                .compile_matcher();
            let found = |file: &Path| {
                glob.is_match(file.strip_prefix(&path).unwrap_or(file))
                    .then(|| workspace.show(file) + "\n")
            };
            files.search(&path, found).map_err(failed)
        }
        Builtin::Grep => {
            let pattern = regex::Regex::new(text("pattern")).map_err(bad_pattern)?;
            let found = |file: &Path| {
                let content = files.read_lossily(file).ok()?;
                let matching =
                    (1..).zip(content.lines()).filter(|(_, line)| pattern.is_match(line));
                Some(
                    matching
                        .map(|(number, line)| {
                            format!("{}:{number}: {line}\n", workspace.show(file))
                        })
                        .collect(),
                )
            };
            files.search(&path, found).map_err(failed)
        }
        Builtin::WriteFile => files
            .write(&path, text("content"))
            .map(|()| format!("Wrote {written}."))
            .map_err(failed),
        _ => {
            let edited =
                replace_once(&files.read(&path).map_err(failed)?, text("old"), text("new"))?;
            files.write(&path, &edited).map(|()| format!("Edited {written}.")).map_err(failed)
        }
    }
}

fn bad_pattern(error: impl std::fmt::Display) -> Failure {
    refuse(format!("the pattern cannot be read: {error}"))
}

/// A model writes `\n`, so in a text with CRLF line ends that means CRLF.
pub fn replace_once(text: &str, old: &str, new: &str) -> Result<String> {
    let ending = if text.contains("\r\n") && !text.replace("\r\n", "").contains('\n') {
        "\r\n"
    } else {
        "\n"
    };
    let [old, new] = [old, new].map(|part| {
        if ending == "\n" {
            part.to_owned()
        } else {
            part.replace("\r\n", "\n").replace('\n', ending)
        }
    });
    match text.matches(&old).count() {
        _ if old.is_empty() => Err(refuse("`old` is empty; give the text to replace")),
        1 => Ok(text.replacen(&old, &new, 1)),
        0 => Err(refuse("`old` does not occur; give the text exactly as it stands")),
        count => {
            Err(refuse(format!("`old` occurs {count} times; give more of the text around it")))
        }
    }
}

/// The lines asked for, as far as they fit in a result.
fn lines(content: &str, arguments: &Value) -> String {
    let number = |name| arguments[name].as_f64().map(|number| number as usize);
    let (first, total) = (number("offset").unwrap_or(1), content.lines().count());
    let (mut text, mut next) = (String::new(), first);
    for line in
        content.split_inclusive('\n').skip(first - 1).take(number("limit").unwrap_or(usize::MAX))
    {
        if !text.is_empty() && text.len() + line.len() > ROOM {
            break;
        }
        text += line;
        next += 1;
    }
    if first > total.max(1) {
        text += &format!("[The file has {total} lines.]");
    } else if next <= total {
        text += &format!("\n[The file has {total} lines. The next is at offset {next}.]");
    }
    text
}

struct Files<'a> {
    workspace: &'a Workspace,
}

impl Files<'_> {
    /// The folder that holds `path`, and its name there.
    fn locate<'p>(&self, path: &'p Path, access: Access) -> std::io::Result<(Dir, &'p Path)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
        Ok((self.workspace.open(folder, access)?, Path::new(name)))
    }

    /// Strictly, since what is read may be written back.
    fn read(&self, path: &Path) -> std::io::Result<String> {
        String::from_utf8(self.read_bytes(path)?)
            .map_err(|_| std::io::Error::other("the file is not valid UTF-8"))
    }

    fn read_lossily(&self, path: &Path) -> std::io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes(path)?).into_owned())
    }

    fn read_bytes(&self, path: &Path) -> std::io::Result<Vec<u8>> {
        let (dir, name) = self.locate(path, Access::Read)?;
        // Opening a pipe or a device could wait for ever.
        let file = dir.symlink_metadata(name)?;
        if !file.is_file() {
            return Err(std::io::Error::other("this is not a regular file"));
        }
        limits::check_size("the file", file.len() as usize, limits::OUTPUT_BYTES)
            .map_err(|failure| std::io::Error::other(failure.message))?;
        let mut text = Vec::new();
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = std::fs::File::from(rustix::fs::openat(&dir, name, flags, Mode::empty())?);
        file.take(limits::OUTPUT_BYTES as u64).read_to_end(&mut text)?;
        if text.contains(&0) {
            Err(std::io::Error::other("this is not a text file"))
        } else {
            Ok(text)
        }
    }

    /// Whole or not at all, and on disk before the call is recorded as done.
    fn write(&self, path: &Path, content: &str) -> std::io::Result<()> {
        let (dir, name) = self.locate(path, Access::Write)?;
        let draft = format!(".{}.tmp", uuid::Uuid::new_v4().simple());
        let write = || {
            let mut file = dir.create(&draft)?;
            if let Ok(before) = dir.metadata(name) {
                file.set_permissions(before.permissions())?;
            }
            file.write_all(content.as_bytes())?;
            file.sync_all()?;
            dir.rename(&draft, &dir, name)?;
            dir.open(".")?.sync_all()
        };
        write().inspect_err(|_| drop(dir.remove_file(&draft)))
    }

    /// Sorted, each with its type. Links are not followed.
    fn entries(&self, folder: &Path) -> std::io::Result<Vec<(PathBuf, cap_std::fs::FileType)>> {
        let entries = self.workspace.open(folder, Access::Read)?.entries()?.filter_map(|entry| {
            let entry = entry.ok()?;
            Some((folder.join(entry.file_name()), entry.file_type().ok()?))
        });
        let mut entries: Vec<_> = entries
            .filter(|(path, _)| !self.workspace.is_hidden(&self.workspace.root.join(path)))
            .collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn list(&self, folder: &Path) -> std::io::Result<String> {
        let name = |(path, kind): &(PathBuf, cap_std::fs::FileType)| {
            format!(
                "{}{}\n",
                path.file_name().unwrap_or_default().display(),
                if kind.is_dir() { "/" } else { "" }
            )
        };
        let names: String = self.entries(folder)?.iter().map(name).collect();
        Ok(if names.is_empty() { "The folder is empty.".into() } else { names })
    }

    /// What `found` makes of each file under `start`, leaving out git's own.
    fn search(
        &self,
        start: &Path,
        found: impl Fn(&Path) -> Option<String>,
    ) -> std::io::Result<String> {
        let (dir, name) = match start.file_name() {
            Some(_) => self.locate(start, Access::Read)?,
            None => (self.workspace.open(start, Access::Read)?, start),
        };
        let mut open = vec![(start.to_owned(), dir.symlink_metadata(name)?.file_type())];
        let (mut results, mut visited) = (String::new(), 0);
        while let Some((path, kind)) = open.pop() {
            visited += 1;
            if results.len() > RESULT_BYTES || visited > MOST_VISITED {
                return Ok(results + "[The search stopped here; narrow it.]");
            } else if kind.is_file() {
                results.extend(found(&path));
            } else if kind.is_dir() && !(path.ends_with(".git") && path != start) {
                open.extend(self.entries(&path).unwrap_or_default().into_iter().rev());
            }
        }
        Ok(if results.is_empty() { "Nothing matches.".into() } else { results })
    }
}
