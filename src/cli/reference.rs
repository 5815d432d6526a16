//! The pages of the manual that are made from the code.

use super::Exit;
use crate::failure::CODES;
use axum::response::IntoResponse;

const MADE: &str = "<!-- Written by scripts/references. Change the code, not this page. -->";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Page {
    Errors,
}

pub fn print(page: Page) -> Exit {
    super::print(&match page {
        Page::Errors => errors(),
    });
    Exit::Done
}

fn errors() -> String {
    let mut page = format!(
        "{MADE}\n# Errors\n\nAn error is `{{\"code\", \"message\"}}`. After a remedy, [firing the same goal again](runs.md#resume) pays only for what is left.\n"
    );
    for (at, (heading, codes)) in CODES.iter().enumerate() {
        // Only refusals, which come first, are HTTP statuses.
        let (column, rule) = if at == 0 { (" HTTP |", "---|") } else { ("", "") };
        page +=
            &format!("\n## {heading}\n\n| Code |{column} Cause | Remedy |\n|---|---|---|{rule}\n");
        for (code, cause, remedy) in *codes {
            let status = code.because("").into_response().status().as_u16();
            let status = if at == 0 { format!(" {status} |") } else { String::new() };
            page += &format!("| `{code}` |{status} {cause} | {remedy} |\n");
        }
    }
    page
}
