//! The MCP client, against a server on the official Python SDK. `scripts/test` installs that.

use crate::providers::{SECRET, failure, fire_discreetly, output};
use crate::support::*;
use crate::tools::{
    answers, assert_answers, assert_waits, caller, kill_mid_call, one_call, project, workshop,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

pub const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_server.py");

/// The server `files`. Lattice starts it over stdio, and the test does over HTTP.
struct Server {
    /// Outlives the process, so that a request waits for the next one.
    listener: Option<TcpListener>,
    process: Option<Child>,
}

impl Server {
    fn stdio() -> Server {
        Server { listener: None, process: None }
    }

    /// On a loopback address of its own, so that no other test takes the port once it is closed.
    fn http() -> Server {
        let address = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        Server { listener: Some(TcpListener::bind((address, 0)).unwrap()), process: None }
    }

    fn both() -> [Server; 2] {
        [Server::stdio(), Server::http()]
    }

    fn section(&self) -> String {
        let keys = match self.listener.as_ref().map(|listener| listener.local_addr().unwrap()) {
            Some(at) => {
                format!("url: 'http://{at}/mcp', headers: {{Authorization: Bearer {SECRET}}}")
            }
            None => {
                format!("command: '{PYTHON}', args: ['{SERVER}'], env: {{FILES_TOKEN: {SECRET}}}")
            }
        };
        format!("mcp_servers: [{{name: files, {keys}}}]")
    }

    fn start(&mut self, project: &Project) {
        self.stop();
        self.process = self.listener.as_ref().map(|listener| {
            let socket = OwnedFd::from(listener.try_clone().unwrap());
            let mut command = Command::new(PYTHON);
            command.args([SERVER, "http"]).current_dir(project.path("")).stdin(socket);
            command.spawn().expect("scripts/test installs the SDK")
        });
    }

    fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    fn workshop(&mut self, keys: &str) -> Project {
        let project = workshop(keys, &self.section());
        self.start(&project);
        project
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

#[track_caller]
pub fn wait_for_end(pid: &str) {
    let stat = format!("/proc/{}/stat", pid.parse::<u32>().unwrap());
    wait_until("the process to end", || {
        std::fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z "))
    });
}

fn newest_server(project: &Project) -> String {
    project.read("started").lines().last().unwrap().to_owned()
}

fn kill_server(project: &Project) {
    let pid = newest_server(project);
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    wait_for_end(&pid);
}

fn call(tool: &str) -> String {
    one_call(&format!("files__{tool}"), json!({}))
}

#[test]
fn a_servers_tools_are_called_and_their_errors_go_to_the_model() {
    for mut server in Server::both() {
        let project = server.workshop("tools: [files]");
        project.write("note", "naïve\ntext");
        assert_answers(
            &project,
            &[
                ("files__read", json!({"path": "note"}), "naïve\ntext"),
                ("files__read", json!({"path": "other"}), "…there is no other"),
                ("files__read", json!({"path": 1}), "…do not fit"),
                ("files__picture", json!({}), "[image content, which is not passed on]"),
            ],
        );
        assert_eq!(project.read("started").lines().count(), 1);
    }
}

#[test]
fn a_grant_names_a_whole_server_or_one_of_its_tools() {
    let mut server = Server::http();
    let home = server.workshop("");
    for (keys, offered) in [
        ("tools: [files.read]", "read"),
        ("tools: [files], disallowed_tools: [files.change, files.put]", "read picture refuse look"),
        ("tools: [files.read], disallowed_tools: [files]", ""),
    ] {
        let model = caller(&[("files__change", json!({}))]);
        let run = project(&model, "mock", keys, &server.section()).fire("a", "go");
        assert_has(output(&run).clone(), "there is no tool");
        let request = &model.requests()[0];
        let tools = request.body["tools"].as_array().into_iter().flatten();
        let names: Vec<_> = tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect();
        assert_eq!(names.join(" ").replace("files__", ""), offered);
    }
    assert_eq!(home.calls(["t"]), [0]);
    let run = workshop("tools: [files.raed]", &server.section()).fire("a", "go");
    assert_has(failure(&run, "MCP_UNAVAILABLE"), "`files.read`");
}

#[test]
fn when_a_server_dies_mid_call_only_a_harmless_call_is_made_again_unasked() {
    for mut server in Server::both() {
        let project = server.workshop("tools: [files]");
        let daemon = project.serve(&[]);
        for tool in ["look", "put", "change"] {
            project.write("calls-t", "");
            project.hold("t");
            let run = daemon.submit("a", &call(tool));
            project.wait_for_calls("t", 1);
            kill_server(&project);
            project.release("t");
            server.start(&project);
            let mut run = daemon.settled(&run);
            if tool == "change" {
                assert_waits(&run, "unknown_outcome");
                assert_eq!(project.calls(["t"]), [1]);
                run = project.json(&["approve", id_of(&run)], 0);
            }
            assert_eq!(answers(&run), ["done"]);
            assert_eq!(project.calls(["t"]), [2]);
        }
    }
}

/// Calls `files.change` once `between` has run, which is after the tools were listed.
fn change_after(server: &mut Server, between: impl FnOnce(&mut Server, &Project)) -> Value {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |request| {
        held.wait();
        let result = request.said_by("tool").pop();
        result.map_or_else(|| Reply::calls(&[("files__change", json!({}))]), Reply::text)
    });
    let project = project(&model, "mock", "tools: [files]", &server.section());
    server.start(&project);
    let firing = project.start(&["--json", "fire", "a", "go"]);
    model.wait_for_calls(1);
    between(server, &project);
    gate.open();
    firing.finish().json()
}

#[test]
fn a_server_that_died_between_calls_leaves_no_outcome_in_doubt() {
    let run = change_after(&mut Server::stdio(), |_, project| kill_server(project));
    assert_eq!(output(&run), "done");
    let run = change_after(&mut Server::http(), |server, _| *server = Server::stdio());
    assert_has(output(&run).clone(), "Error: the MCP server `files` does not answer");
}

#[test]
fn a_call_that_a_dying_server_never_read_is_made_on_a_new_one_unasked() {
    let run = change_after(&mut Server::stdio(), |_, project| {
        let pid = newest_server(project);
        let server = Pid::from_raw(pid.parse().unwrap()).unwrap();
        kill_process(server, Signal::STOP).unwrap();
        wait_until("its threads to stop", || {
            std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(|thread| {
                std::fs::read_to_string(thread.path().join("stat"))
                    .is_ok_and(|stat| stat.contains(") T "))
            })
        });
        // The call is in the pipe by then. Were it later, the answer would be the same.
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            kill_process(server, Signal::KILL).unwrap();
        });
    });
    assert_eq!(output(&run), "done");
}

#[test]
fn one_process_serves_every_run_until_its_settings_change() {
    let project = Server::stdio().workshop("tools: [files]");
    let daemon = project.serve(&[]);
    let starts = || {
        assert_eq!(answers(&daemon.fire("a", &call("look"))), ["done"]);
        project.read("started").lines().count()
    };
    assert_eq!([starts(), starts()], [1, 1]);
    let first = newest_server(&project);
    let edited = project.read("workflows/main.yaml").replace("env: {", "env: {MODE: new, ");
    project.write("workflows/main.yaml", edited);
    wait_until("the edit to apply", || starts() == 2);
    wait_for_end(&first);
}

#[test]
fn a_call_that_times_out_waits_for_a_person() {
    for mut server in Server::both() {
        let project = server.workshop("tools: [files], call_timeout: 1s, retries: 9");
        project.hold("t");
        assert_waits(&project.fire("a", &call("change")), "unknown_outcome");
        assert!(project.calls(["t"])[0] <= 1);
    }
}

#[test]
fn killing_lattice_leaves_no_server_and_repeats_no_call() {
    let mut server = Server::stdio().section();
    // A launcher that outlives its input, as `npx` and `uvx` can.
    server =
        server.replace(&format!("'{PYTHON}', args: ["), &format!("./launch, args: ['{PYTHON}', "));
    let project = workshop("tools: [files]", &server);
    project.script("launch", r#"echo $$ >> launched; "$@"; exec sleep 600"#);
    kill_mid_call(&project, &call("change"));
    wait_for_end(&newest_server(&project));
    wait_for_end(project.read("launched").trim());
    assert_waits(&project.fire("a", &call("change")), "unknown_outcome");
    assert_has(answers(&project.json(&["reject", "last"], 0)).remove(0), "Error: ");
    assert_eq!(project.calls(["t"]), [1]);
}

#[test]
fn a_server_that_is_down_fails_only_the_steps_that_need_it() {
    let (model, refusing) =
        (Model::new(|_| Reply::text("hi")), Model::new(|_| Reply::error(401, "")));
    for (keys, reason) in [
        ("command: ./missing".into(), "cannot be started"),
        ("command: sh, args: [-c, 'echo no database >&2']".into(), "no database"),
        (format!("url: '{}'", refusing.url()), "401"),
    ] {
        let yaml = format!(
            "mcp_servers: [{{name: files, {keys}}}]
agents:
  - {{id: a, provider: mock, model: m, tools: [files], retries: 0}}
  - {{id: b, provider: mock, model: m}}"
        );
        let project = Project::with_model(&model, &yaml);
        let daemon = project.serve(&[]);
        assert_has(failure(&daemon.fire("a", "go"), "MCP_UNAVAILABLE"), reason);
        assert_eq!(output(&daemon.fire("b", "go")), "hi");
    }
}

#[test]
fn a_credential_reaches_its_server_and_nothing_else() {
    for mut server in Server::both() {
        let model = caller(&[("files__refuse", json!({}))]);
        let project = project(&model, "mock", "tools: [files]", &server.section());
        server.start(&project);
        assert_has(output(&fire_discreetly(&project)).clone(), "[secret]");
    }
    let failing = format!(
        "mcp_servers: [{{name: files, command: sh, args: [-c, 'echo $* >&2', sh, --token, {SECRET}]}}]"
    );
    let run = fire_discreetly(&workshop("tools: [files], retries: 0", &failing));
    assert_has(failure(&run, "MCP_UNAVAILABLE"), "--token [secret]");
}

#[test]
fn the_shipped_notes_server_keeps_and_finds_a_note() {
    let model = caller(&[
        ("notes__save", json!({"title": "Tea", "text": "Ada likes oolong."})),
        ("notes__search", json!({"word": "OOLONG"})),
    ]);
    let yaml = include_str!("../../examples/mcp-notes/workflows/notes.yaml");
    let project = Project::with_model(&model, yaml).env("NOTES_PYTHON", PYTHON);
    project.write("notes_server.py", include_str!("../../examples/mcp-notes/notes_server.py"));
    assert_eq!(output(&project.fire("secretary", "go")), "Saved Tea.|Tea: Ada likes oolong.");
}

#[test]
fn a_guard_that_names_no_tool_of_the_server_fails_the_step_before_any_call() {
    let hook = "hooks: [{id: h, on: before_tool, tools: [files.chnage], action: deny}]";
    for (keys, hooks, place) in
        [("disallowed_tools: [files.chnage]", "", "`disallowed_tools`"), ("", hook, "the hook `h`")]
    {
        let project = workshop(
            &format!("tools: [files], {keys}"),
            &format!("{}\n{hooks}", Server::stdio().section()),
        );
        let run = project.fire("a", &one_call("files__change", json!({})));
        assert_has(
            failure(&run, "MCP_UNAVAILABLE"),
            &format!("`files.chnage`, which {place} names"),
        );
        assert_eq!(run["usage"]["model_calls"], 0);
    }
}
