//! Text that a command reads from standard input or a file.

use crate::config::Given;
use crate::failure::Code;
use crate::{limits, text};
use anyhow::Result;
use std::io::Read;

pub fn text_or_stdin(what: &str, argument: &str) -> Result<String> {
    if argument == "-" { read_text(what, std::io::stdin()) } else { Ok(argument.to_owned()) }
}

fn read_text(what: &str, from: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    from.take(limits::BODY_BYTES as u64)
        .read_to_end(&mut bytes)
        .map_err(|error| Code::BadRequest.because(format!("cannot read {what}: {error}")))?;
    limits::check_size(&format!("{what} read so far"), bytes.len(), limits::PAYLOAD_BYTES)?;
    Ok(text::decode(&bytes)
        .ok_or_else(|| Code::BadRequest.because(format!("{what} is not UTF-8 text")))?
        .into_owned())
}

pub fn given(path: Option<&std::path::Path>) -> Result<Option<Given>> {
    let Some(path) = path else { return Ok(None) };
    let name = path.display().to_string();
    let file = std::fs::File::open(path)
        .map_err(|error| Code::BadRequest.because(format!("cannot read {name}: {error}")))?;
    Ok(Some(Given {
        text: read_text(&name, file)?,
        path: std::path::absolute(path)?.display().to_string(),
    }))
}
