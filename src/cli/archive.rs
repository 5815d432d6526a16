//! `lattice export` and `lattice import`.

use super::client::{Client, url};
use super::{Exit, note, print, render};
use crate::failure::Code;
use crate::journal::unpack;
use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, Response};
use serde_json::json;
use std::fs::File;
use std::io::{BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

/// `None` for standard input or output.
fn named(file: Option<PathBuf>) -> Option<PathBuf> {
    file.filter(|path| path != Path::new("-"))
}

/// Gives the number of bytes.
async fn copy(client: &mut Client, to: &mut impl Write) -> Result<u64> {
    // Only the request is repeated: half an export cannot be taken back.
    let whole = async |response: Response| Ok(response);
    let address = url(&["local", "export"]);
    let mut response = client.exchange(Method::GET, address, |request| request, whole).await?;
    let broke_off =
        |_| anyhow!("the export broke off, and is of no use; the daemon's log may say why");
    let mut bytes = 0;
    while let Some(lines) = response.chunk().await.map_err(broke_off)? {
        to.write_all(&lines).context("cannot write the export")?;
        bytes += lines.len() as u64;
    }
    to.flush().context("cannot write the export").map(|()| bytes)
}

pub async fn export(client: &mut Client, file: Option<PathBuf>, json: bool) -> Result<Exit> {
    let Some(path) = named(file) else {
        if std::io::stdout().is_terminal() {
            bail!(Code::BadRequest.because("name a file for the export, or send it to a pipe"));
        }
        return copy(client, &mut std::io::stdout()).await.map(|_| Exit::Done);
    };
    let cannot = || format!("cannot write {}", path.display());
    // A device or a pipe must not be replaced by a file. It may be standard output, so nothing is printed.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        let mut special = File::options().write(true).open(&path).with_context(cannot)?;
        return copy(client, &mut special).await.map(|_| Exit::Done);
    }
    // An earlier export of this name stays until the new one is whole.
    let target = path.canonicalize().or_else(|_| std::path::absolute(&path))?;
    let folder = target.parent().unwrap_or(&target);
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(cannot)?;
    let bytes = copy(client, &mut draft).await?;
    draft.as_file().sync_all().with_context(cannot)?;
    draft.persist(&target).with_context(cannot)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(cannot)?;
    let file = path.display().to_string();
    print(&if json {
        json!({"file": file, "bytes": bytes}).to_string()
    } else {
        format!("exported the store to {file} ({})", render::counted(bytes, "byte"))
    });
    Ok(Exit::Done)
}

pub async fn import(client: &mut Client, file: Option<PathBuf>, json: bool) -> Result<Exit> {
    let from: Box<dyn Read + Send> = match named(file) {
        Some(path) => Box::new(File::open(&path).map_err(|error| {
            Code::BadRequest.because(format!("cannot read {}: {error}", path.display()))
        })?),
        None if std::io::stdin().is_terminal() => {
            bail!(Code::BadRequest.because("name the file to import, or pipe it in"))
        }
        None => Box::new(std::io::stdin()),
    };
    let address = url(&["local", "import"]);
    let room: PathBuf = serde_json::from_value(client.get(address.clone()).await?)?;
    let folder = tempfile::tempdir_in(&room)
        .with_context(|| format!("cannot write in {}", room.display()))?;
    let store = folder.path().join("store");
    let (runs, memories) =
        tokio::task::spawn_blocking(move || unpack(BufReader::new(from), &store)).await??;
    client.post(address, &json!(folder.path())).await?;
    if json {
        print(&json!({"runs": runs, "memories": memories}).to_string());
    } else {
        let noun = if memories == 1 { "memory" } else { "memories" };
        print(&format!("imported {} and {memories} {noun}", render::counted(runs, "run")));
    }
    if !client.has_daemon()? {
        note("any unfinished runs go on when `lattice serve` starts");
    }
    Ok(Exit::Done)
}
