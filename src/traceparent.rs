//! W3C Trace Context: which trace and span some work belongs to.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Traceparent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    pub sampled: bool,
}

tokio::task_local! {
    static CURRENT: Option<Traceparent>;
}

impl Traceparent {
    pub const HEADER: &str = "traceparent";
    pub const VARIABLE: &str = "TRACEPARENT";

    /// A value that is not valid is ignored, as the standard asks.
    pub fn read(text: &str) -> Option<Traceparent> {
        let mut fields = text.trim().split('-');
        let mut next = |digits: usize| {
            let is_hex =
                |field: &&str| field.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
            let field = fields.next().filter(|field| field.len() == digits).filter(is_hex)?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        // A later version may add fields.
        let is_whole = version != 0xff && (version > 0 || fields.next().is_none());
        (is_whole && trace != 0 && span != 0).then(|| Traceparent {
            trace: trace.to_be_bytes(),
            span: (span as u64).to_be_bytes(),
            sampled: flags & 1 == 1,
        })
    }

    pub fn in_headers(headers: &reqwest::header::HeaderMap) -> Option<Traceparent> {
        Traceparent::read(headers.get(Self::HEADER)?.to_str().ok()?)
    }

    /// Makes `context` the current one for all that `call` sends.
    pub fn around<F: Future>(
        context: Option<Traceparent>,
        call: F,
    ) -> impl Future<Output = F::Output> {
        CURRENT.scope(context, call)
    }

    /// That of the call which this task is making.
    pub fn current() -> Option<String> {
        CURRENT.try_with(|context| context.map(String::from)).ok().flatten()
    }

    pub fn pass_on(request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
        Self::put(CURRENT.try_get().ok().flatten(), request)
    }

    pub fn put(context: Option<Self>, request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
        context.iter().fold(request, |request, it| request.header(Self::HEADER, it.to_string()))
    }
}

impl fmt::Display for Traceparent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (trace, span) = (u128::from_be_bytes(self.trace), u64::from_be_bytes(self.span));
        write!(f, "00-{trace:032x}-{span:016x}-{:02x}", u8::from(self.sampled))
    }
}

impl From<Traceparent> for String {
    fn from(context: Traceparent) -> String {
        context.to_string()
    }
}

impl TryFrom<String> for Traceparent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Traceparent, Self::Error> {
        Traceparent::read(&text).ok_or("this is not a traceparent")
    }
}

#[cfg(test)]
mod tests {
    use super::Traceparent;

    #[test]
    fn only_a_valid_traceparent_is_read() {
        let (trace, span) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        let read = |text: String| Traceparent::read(&text).map(String::from);
        let plain = format!("00-{trace}-{span}-01");
        assert_eq!(read(plain.clone()), Some(plain.clone()));
        assert_eq!(read(format!("01-{trace}-{span}-03-more")), Some(plain.clone()));
        for wrong in [
            format!("{plain}-more"),
            plain.to_uppercase(),
            format!("ff-{trace}-{span}-01"),
            format!("00-{:032}-{span}-01", 0),
            format!("00-{trace}-{:016}-01", 0),
            format!("00-{trace}-{span}-+1"),
            format!("00-{trace}-{span}"),
        ] {
            assert_eq!(read(wrong.clone()), None, "{wrong}");
        }
    }
}
