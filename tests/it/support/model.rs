//! A scripted model server. It speaks the protocol that the request's path asks for.

use super::{PATIENCE, wait_until};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    /// How many came before it.
    pub index: usize,
    /// The request line and the headers, in lower case.
    pub head: String,
    /// `null` unless it is JSON.
    pub body: Value,
}

impl Request {
    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The contents of the messages in `role`.
    pub fn said_by(&self, role: &str) -> Vec<&str> {
        let messages = self.messages().iter().filter(|message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap_or_default()).collect()
    }

    pub fn system(&self) -> &str {
        self.said_by("system").first().copied().unwrap_or_default()
    }

    /// The step's message.
    pub fn user(&self) -> &str {
        self.said_by("user")[0]
    }

    pub fn is_planning(&self) -> bool {
        self.system().contains("## Output format")
    }

    pub fn is_synthesis(&self) -> bool {
        self.system().contains("## Synthesis") && !self.is_planning()
    }
}

type Talk = Box<dyn FnOnce(&mut TcpStream) -> std::io::Result<()>>;

pub enum Reply {
    /// With the name and arguments of each tool call. Its usage is 10 tokens in and 5 out, unless set.
    Message { text: String, calls: Vec<(String, Value)>, finish: &'static str, usage: [u64; 2] },
    /// A status, header lines, and a body that is written piece by piece. Then the connection closes.
    Raw(u16, Vec<String>, Vec<Vec<u8>>),
    /// Has the socket to itself, from the status line on.
    Wire(Talk),
}

impl Reply {
    pub fn text(text: impl ToString) -> Reply {
        Reply::Message { text: text.to_string(), calls: Vec::new(), finish: "stop", usage: [10, 5] }
    }

    pub fn calls(calls: &[(&str, Value)]) -> Reply {
        let calls =
            calls.iter().map(|(name, arguments)| (name.to_string(), arguments.clone())).collect();
        Reply::Message { text: String::new(), calls, finish: "tool_calls", usage: [10, 5] }
    }

    pub fn json(status: u16, body: Value) -> Reply {
        Reply::Raw(
            status,
            vec!["content-type: application/json".into()],
            vec![body.to_string().into()],
        )
    }

    pub fn error(status: u16, message: &str) -> Reply {
        Reply::json(status, json!({"error": {"message": message}}))
    }

    fn on_the_wire(self, request: &Request) -> (u16, Vec<String>, Vec<Vec<u8>>) {
        let (text, calls, finish, [input, output]) = match self {
            Reply::Raw(status, headers, pieces) => return (status, headers, pieces),
            Reply::Wire(_) => unreachable!("it writes itself"),
            Reply::Message { text, calls, finish, usage } => (text, calls, finish, usage),
        };
        let is_ollama = request.head.starts_with("post /api/chat");
        let calls = calls.into_iter().enumerate().map(|(at, (name, arguments))| {
            let arguments = if is_ollama { arguments } else { arguments.to_string().into() };
            json!({"id": format!("call-{}-{at}", request.index), "index": at, "function": {"name": name, "arguments": arguments}})
        });
        let message =
            json!({"role": "assistant", "content": text, "tool_calls": calls.collect::<Value>()});
        let (kind, body) = if is_ollama {
            let end = json!({"done": true, "done_reason": finish, "prompt_eval_count": input, "eval_count": output});
            (
                "application/x-ndjson",
                format!("{}\n{end}\n", json!({"message": message, "done": false})),
            )
        } else {
            let end = json!({"choices": [{"delta": {}, "finish_reason": finish}], "usage": {"prompt_tokens": input, "completion_tokens": output}});
            (
                "text/event-stream",
                format!(
                    "data: {}\n\ndata: {end}\n\ndata: [DONE]\n\n",
                    json!({"choices": [{"delta": message}]})
                ),
            )
        };
        (200, vec![format!("content-type: {kind}")], vec![body.into()])
    }
}

pub struct Model {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Model {
    /// `script` runs on a thread for each request, so it may block.
    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Model {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let shared = Arc::new((script, model.requests.clone()));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                // A client that goes away is part of many tests.
                std::thread::spawn(move || answer(stream, &shared.0, &shared.1).ok());
            }
        });
        model
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn count(&self, which: impl Fn(&Request) -> bool) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| which(request)).count()
    }

    pub fn calls(&self) -> usize {
        self.count(|_| true)
    }

    #[track_caller]
    pub fn wait_for_calls(&self, calls: usize) {
        wait_until(&format!("{calls} model calls"), || self.calls() >= calls);
    }
}

fn answer(
    mut stream: TcpStream,
    script: &impl Fn(&Request) -> Reply,
    requests: &Mutex<Vec<Request>>,
) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut head) = (BufReader::new(&stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    if head.is_empty() {
        return Ok(());
    }
    let mut request =
        Request { index: 0, head, body: serde_json::from_slice(&body).unwrap_or_default() };
    {
        let mut requests = requests.lock().unwrap();
        request.index = requests.len();
        requests.push(request.clone());
    }
    let (status, headers, pieces) = match script(&request) {
        Reply::Wire(talk) => return talk(&mut stream),
        reply => reply.on_the_wire(&request),
    };
    let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
    write!(
        stream,
        "HTTP/1.1 {status} Scripted\r\n{headers}transfer-encoding: chunked\r\nconnection: close\r\n\r\n"
    )?;
    // One chunk a piece, so that the client sees the same splits.
    for piece in pieces.iter().filter(|piece| !piece.is_empty()) {
        stream
            .write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())?;
    }
    stream.write_all(b"0\r\n\r\n")
}

/// Holds a scripted reply until the test lets it go.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn wait(&self) {
        drop(self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), 2 * PATIENCE, |open| !*open));
    }

    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }
}
