//! The embedder in the process. It is downloaded and loaded on first use, and never before.

use super::minilm::MiniLm;
use crate::config::Egress;
use crate::web;
use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

static LOADED: OnceCell<Arc<MiniLm>> = OnceCell::const_new();
/// One text at a time, in turn, so that a backlog neither takes every core nor holds up a query.
static TURN: Semaphore = Semaphore::const_new(1);

pub(super) async fn embed(texts: &[String], egress: &Egress) -> Result<Vec<Vec<f32>>> {
    let load = async || {
        let folder = folder()?;
        let (tokenizer, weights) = (
            fetch(&folder, "tokenizer.json", egress).await?,
            fetch(&folder, "model.safetensors", egress).await?,
        );
        let model = spawn_blocking(move || MiniLm::load(&tokenizer, &weights)).await?;
        model.map(Arc::new).with_context(|| {
            format!("cannot load the embedder; delete {} to download it again", folder.display())
        })
    };
    let (model, mut vectors) = (LOADED.get_or_try_init(load).await?, Vec::new());
    for text in texts {
        let (_turn, model, text) = (TURN.acquire().await?, model.clone(), text.clone());
        vectors.push(spawn_blocking(move || model.embed(&text)).await??);
    }
    Ok(vectors)
}

fn folder() -> Result<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let models = variable("LATTICE_MODELS").or(cache.map(|cache| cache.join("lattice/models")));
    Ok(models
        .context("there is no home folder to keep the embedder in; set LATTICE_MODELS")?
        .join(MODEL))
}

async fn fetch(folder: &Path, name: &str, egress: &Egress) -> Result<PathBuf> {
    let path = folder.join(name);
    if !path.exists() {
        let advice = || {
            format!(
                "cannot download {name} of {MODEL}; put it in {}, or set `memory.embedder`",
                folder.display()
            )
        };
        download(name, folder, egress).await.with_context(advice)?.persist(&path)?;
    }
    Ok(path)
}

async fn download(name: &str, folder: &Path, egress: &Egress) -> Result<tempfile::NamedTempFile> {
    let hub = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let mut url = web::endpoint(&hub, &format!("/{MODEL}/resolve/main/{name}"))?;
    tracing::info!("downloading {url}");
    for _ in 0..5 {
        let mut response =
            web::client(&url, egress)?.get(url.clone()).send().await?.error_for_status()?;
        if let Some(next) =
            response.headers().get("location").filter(|_| response.status().is_redirection())
        {
            url = url.join(next.to_str()?)?;
            continue;
        }
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
        let bar = ProgressBar::new(response.content_length().unwrap_or(0))
            .with_style(style)
            .with_message(format!("{MODEL}: {name}"));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        while let Some(chunk) =
            tokio::time::timeout(std::time::Duration::from_secs(300), response.chunk()).await??
        {
            file.write_all(&chunk)?;
            bar.inc(chunk.len() as u64);
        }
        bar.finish_and_clear();
        return spawn_blocking(move || Ok(file.as_file().sync_all().map(|()| file)?)).await?;
    }
    bail!("the hub redirects without end")
}
