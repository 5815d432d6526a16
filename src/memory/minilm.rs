//! all-MiniLM-L6-v2 in the process: a six-layer BERT encoder with mean pooling.

use anyhow::{Result, anyhow};
use candle_core::{D, DType, Device, Module, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, linear};
use std::path::Path;
use tokenizers::{Tokenizer, TruncationParams};

// From the model's config.json.
const WIDTH: usize = 384;
const HEADS: usize = 12;
const LAYERS: usize = 6;
const INNER_WIDTH: usize = 1536;
const VOCABULARY: usize = 30_522;
const POSITIONS: usize = 512;
const EPSILON: f64 = 1e-12;
/// What it was trained on.
const MOST_TOKENS: usize = 256;

pub struct MiniLm {
    tokenizer: Tokenizer,
    words: Embedding,
    /// With the first segment's embedding added in.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

struct Layer {
    query_key_value: [Linear; 3],
    mix: Linear,
    mix_norm: LayerNorm,
    widen: Linear,
    narrow: Linear,
    norm: LayerNorm,
}

impl Layer {
    fn load(weights: VarBuilder) -> candle_core::Result<Layer> {
        let square = |name: &str| linear(WIDTH, WIDTH, weights.pp("attention").pp(name));
        Ok(Layer {
            query_key_value: [square("self.query")?, square("self.key")?, square("self.value")?],
            mix: square("output.dense")?,
            mix_norm: layer_norm(WIDTH, EPSILON, weights.pp("attention.output.LayerNorm"))?,
            widen: linear(WIDTH, INNER_WIDTH, weights.pp("intermediate.dense"))?,
            narrow: linear(INNER_WIDTH, WIDTH, weights.pp("output.dense"))?,
            norm: layer_norm(WIDTH, EPSILON, weights.pp("output.LayerNorm"))?,
        })
    }

    fn apply(&self, tokens: &Tensor) -> candle_core::Result<Tensor> {
        let by_head = |part: &Linear| {
            part.forward(tokens)?.reshape(((), HEADS, WIDTH / HEADS))?.transpose(0, 1)?.contiguous()
        };
        let [query, key, value] = self.query_key_value.each_ref().map(by_head);
        let scores = (query?.matmul(&key?.t()?)? / ((WIDTH / HEADS) as f64).sqrt())?;
        let attended = candle_nn::ops::softmax_last_dim(&scores)?
            .matmul(&value?)?
            .transpose(0, 1)?
            .flatten_from(D::Minus2)?;
        let tokens = self.mix_norm.forward(&(self.mix.forward(&attended)? + tokens)?)?;
        self.norm
            .forward(&(self.narrow.forward(&self.widen.forward(&tokens)?.gelu_erf()?)? + &tokens)?)
    }
}

impl MiniLm {
    pub fn load(tokenizer: &Path, weights: &Path) -> Result<MiniLm> {
        let mut tokenizer = Tokenizer::from_file(tokenizer).map_err(|error| anyhow!(error))?;
        let truncation =
            TruncationParams { max_length: MOST_TOKENS, ..TruncationParams::default() };
        tokenizer
            .with_padding(None)
            .with_truncation(Some(truncation))
            .map_err(|error| anyhow!(error))?;
        let weights = VarBuilder::from_buffered_safetensors(
            std::fs::read(weights)?,
            DType::F32,
            &Device::Cpu,
        )?;
        let table = |name: &str, rows| embedding(rows, WIDTH, weights.pp("embeddings").pp(name));
        let first_segment = table("token_type_embeddings", 2)?.embeddings().get(0)?;
        Ok(MiniLm {
            tokenizer,
            words: table("word_embeddings", VOCABULARY)?,
            positions: table("position_embeddings", POSITIONS)?
                .embeddings()
                .broadcast_add(&first_segment)?,
            norm: layer_norm(WIDTH, EPSILON, weights.pp("embeddings.LayerNorm"))?,
            layers: (0..LAYERS)
                .map(|at| Layer::load(weights.pp("encoder.layer").pp(at)))
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn embed(&self, text: &str) -> Result<Vec<f32>> {
        let encoded = self.tokenizer.encode(text, true).map_err(|error| anyhow!(error))?;
        let words = self.words.forward(&Tensor::new(encoded.get_ids(), &Device::Cpu)?)?;
        let tokens = self.norm.forward(&(words + self.positions.narrow(0, 0, encoded.len())?)?)?;
        Ok(self
            .layers
            .iter()
            .try_fold(tokens, |tokens, layer| layer.apply(&tokens))?
            .mean(0)?
            .to_vec1()?)
    }
}
