//! Turns text into vectors, in the process or at a provider.

use super::Vector;
use crate::config::{Lattice, ModelName, Secrets};
use crate::digest::Digest;
use crate::failure::Code;
use crate::model::{self, Gates};
use crate::run::{CallError, Trouble};
use std::time::Duration;

/// Every search of a memory waits for its embedding, so that must end.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Embedder<'a> {
    /// Without one, all-MiniLM-L6-v2.
    pub model: Option<&'a ModelName>,
    pub lattice: &'a Lattice,
    pub gates: &'a Gates,
    pub secrets: &'a Secrets,
}

impl Embedder<'_> {
    /// Vectors can be compared only if this is the same.
    pub fn digest(&self) -> Digest {
        let model =
            |name: &ModelName| self.secrets.reveal("model", &name.model).unwrap_or_default();
        Digest::of(self.model.iter().flat_map(|name| [name.provider.to_string(), model(name)]))
    }

    pub async fn embed(&self, texts: &[String]) -> Result<Vec<Vector>, CallError> {
        let unavailable =
            |why: String| Code::MemoryUnavailable.because(format!("cannot embed: {why}"));
        let vectors = match self.model {
            Some(name) => {
                let provider = self.lattice.providers.get(&name.provider).ok_or_else(|| {
                    unavailable(format!("there is no provider `{}` any more", name.provider))
                })?;
                let embedded = model::embed(
                    name,
                    provider,
                    texts,
                    self.gates,
                    self.secrets,
                    &self.lattice.policy.egress,
                );
                let embedded = tokio::time::timeout(PATIENCE, embedded).await.map_err(|_| {
                    let why = format!("`{}` gave no answer in {PATIENCE:?}", name.provider);
                    Trouble::PASSING.with(unavailable(why))
                })?;
                embedded
                    .map_err(|error| error.trouble.with(unavailable(error.failure.to_string())))?
            }
            #[cfg(feature = "embedder")]
            None => super::local::embed(texts, &self.lattice.policy.egress)
                .await
                .map_err(|error| Trouble::PASSING.with(unavailable(format!("{error:#}"))))?,
            #[cfg(not(feature = "embedder"))]
            None => {
                return Err(unavailable(
                    "this build has no embedder of its own; set `memory.embedder`".into(),
                )
                .into());
            }
        };
        if vectors.len() != texts.len()
            || vectors.iter().any(|vector| {
                vector.is_empty() || vector.len() != vectors[0].len() || vector.len() > 6_000
            })
        {
            return Err(Trouble::PASSING.with(unavailable(format!(
                "{} texts did not give as many vectors of one usual size",
                texts.len()
            ))));
        }
        Ok(vectors.iter().map(|vector| Vector::new(vector)).collect())
    }
}
