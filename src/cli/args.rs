//! The command line.

use crate::bus;
use crate::config::{Duration, EventName};
use axum::http::uri::Authority;
use clap::{Parser, Subcommand};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

const EXIT_STATUS: &str = "Exit status: 0 done; 1 failed, partial or cancelled; 2 bad usage or config; 3 waiting for a decision.";

/// Durable agent teams from a folder of YAML
#[derive(Parser)]
#[command(name = "lattice", version, after_help = EXIT_STATUS)]
pub struct Args {
    /// The project folder, which holds workflows/
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".")]
    pub project: PathBuf,
    /// The folder for the store and the token [default: .lattice in the project folder]
    #[arg(long, global = true, env = "LATTICE_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Use the daemon at this address, with the token in LATTICE_TOKEN [env: LATTICE_SERVER]
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The form of the log on standard error
    #[arg(
        long,
        global = true,
        env = "LATTICE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub log_format: super::logs::Format,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a workflow to start from. No file is ever overwritten
    Init {
        #[arg(value_enum, default_value_t)]
        template: super::init::Template,
    },
    /// Run the daemon
    Serve(Box<Serve>),
    /// Run a workflow or agent, and print its answer. The same goal again resumes an unfinished run
    Fire(Fire),
    /// Print the plan that a coordinator makes for a goal, and start none of its tasks
    Plan(Goal),
    /// Print a model's decompositions in a completed run as methods
    Learn {
        /// An id, a unique prefix of one, or `last`
        run: String,
    },
    /// Run again on today's files, as a new run that keeps every unchanged step
    Rerun {
        /// An id, a unique prefix of one, or `last`
        run: String,
        /// Run this node and all that follows it again, changed or not
        #[arg(long, value_name = "NODE")]
        from: Option<String>,
    },
    /// Publish an event
    Emit {
        name: String,
        /// Text or JSON, or - for standard input
        #[arg(default_value = "")]
        payload: String,
    },
    /// Serve each workflow as an MCP tool, on standard input and output
    Mcp,
    /// Compile the project's files, with no network
    Check,
    /// Draw the lattice, or one target
    Graph(super::graph::Graph),
    /// Open the daemon's dashboard in a browser, signed in
    Open(super::open::Open),
    /// Run the tests in workflows/**/*.test.yaml, with no network and no real call
    Test {
        /// Run only those with this in their name or their file's path
        filter: Vec<String>,
        /// Also cut each run off at every position in its journal, and resume it
        #[arg(long)]
        crash: bool,
        /// Print a test in which all goes as it did in this run
        #[arg(long, value_name = "RUN", conflicts_with_all = ["filter", "crash"])]
        record: Option<String>,
    },
    /// List runs, newest first
    Runs(Runs),
    /// Show one run, with its plan, bids, prompts, times and usage
    Show {
        /// An id, a unique prefix of one, or `last`
        run: String,
    },
    /// Print messages as they are published
    Events {
        /// A subject or an event's name, with NATS wildcards
        subject: Option<String>,
    },
    /// Say yes to a decision, and wait for the run
    Approve(Decide),
    /// Say no to a decision, and wait for the run
    Reject(Decide),
    /// List the agents' memories, or show, search or forget one
    Memory {
        #[command(subcommand)]
        command: Option<Memory>,
    },
    /// Write the whole store as JSON Lines
    Export {
        /// Where to write it [default: standard output]
        file: Option<PathBuf>,
    },
    /// Read an export into an empty store
    Import {
        /// The export [default: standard input]
        file: Option<PathBuf>,
    },
    /// End a run, and stop its calls
    Cancel {
        /// An id, a unique prefix of one, or `last`
        run: String,
    },
    /// Check the files, programs, providers, models, MCP servers, NATS and the store, with no paid call
    Doctor(Box<bus::Settings>),
    /// Print the JSON Schema of the YAML files, for editors
    Schema,
    /// Print a script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
    /// Print a page of the manual that is made from the code
    #[command(hide = true)]
    Reference { page: super::reference::Page },
}

#[derive(clap::Args)]
pub struct Serve {
    /// The address of the HTTP API
    #[arg(long, env = "LATTICE_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:7420", value_parser = address)]
    pub listen: SocketAddr,
    /// Another name that the Host and Origin headers may carry, as behind a proxy
    #[arg(long, env = "LATTICE_ALLOW_HOST", value_name = "HOST", value_delimiter = ',')]
    pub allow_host: Vec<Authority>,
    /// How long finished runs are kept
    #[arg(long, env = "LATTICE_RETAIN", value_name = "DURATION", default_value = "30d")]
    pub retain: Duration,
    /// What every subject begins with
    #[arg(long, env = "LATTICE_PREFIX", default_value = "lattice", value_parser = prefix)]
    pub prefix: EventName,
    #[command(flatten)]
    pub nats: bus::Settings,
}

#[derive(clap::Args)]
pub struct Goal {
    /// A workflow's id or, failing that, an agent's
    pub target: String,
    /// What the run is for, or - for standard input
    pub goal: String,
    /// Data for the run, which templates see as `input`
    #[arg(long, value_name = "JSON", value_parser = json)]
    pub input: Option<serde_json::Value>,
    /// In place of the coordinators' own
    #[arg(long, value_parser = ["auto", "team", "single"])]
    pub mode: Option<String>,
    /// A YAML or JSON file of agent keys, laid over the coordinator for this run
    #[arg(long, value_name = "FILE")]
    pub coordinator: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Fire {
    #[command(flatten)]
    pub goal: Goal,
    /// Run this plan, as `lattice plan` prints it, with no planning call
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// Makes the fire idempotent: this key means this run, finished or not
    #[arg(long)]
    pub key: Option<String>,
    /// Start a new run even if one with this goal could be resumed
    #[arg(long)]
    pub fresh: bool,
    /// Print the run's id once it is on disk, and leave it to the daemon
    #[arg(long)]
    pub detach: bool,
}

#[derive(clap::Args)]
pub struct Runs {
    #[arg(long, value_parser = ["queued", "running", "waiting", "completed", "partial", "failed", "cancelled"])]
    pub status: Option<String>,
    #[arg(long)]
    pub target: Option<String>,
    /// The most to list [default: 50, or with --json all]
    #[arg(long, value_name = "N")]
    pub limit: Option<std::num::NonZeroUsize>,
}

#[derive(clap::Args)]
pub struct Decide {
    /// An id, a unique prefix of one, or `last`
    pub run: String,
    /// Needed only if the run has several open
    pub decision: Option<String>,
    /// The answer to an agent's question, or a reason that is recorded with the decision
    #[arg(long, value_name = "TEXT")]
    pub answer: Option<String>,
}

#[derive(Subcommand)]
pub enum Memory {
    /// Print its core blocks and its latest entries
    Show(Whose),
    /// Print the entries that bear on a query
    Search {
        #[command(flatten)]
        whose: Whose,
        query: String,
    },
    /// Delete an entry, a block's text, or all of it
    #[command(group = clap::ArgGroup::new("what").required(true))]
    Forget {
        #[command(flatten)]
        whose: Whose,
        /// An entry's id
        #[arg(long, value_name = "ID", group = "what")]
        entry: Option<String>,
        /// A block's label
        #[arg(long, value_name = "LABEL", group = "what")]
        block: Option<String>,
        /// Every entry and block
        #[arg(long, group = "what")]
        all: bool,
    },
}

#[derive(clap::Args)]
pub struct Whose {
    pub agent: String,
    /// The value of its `memory.scope`
    #[arg(long, default_value = "")]
    pub scope: String,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text
        .to_socket_addrs()
        .map_err(|error| format!("{error}; write HOST:PORT, as in 127.0.0.1:7420"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "this name has no address".into())
}

fn prefix(text: &str) -> Result<EventName, &'static str> {
    EventName::try_from(text.to_owned())
        .map_err(|_| "use letters, digits, `-` and `_`, in parts joined by dots")
}

fn json(text: &str) -> Result<serde_json::Value, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("this is not JSON: {error}"))
}
