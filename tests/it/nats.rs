//! The daemon on a real nats-server.

use crate::support::*;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

const ECHO: &str = "agents: [{id: echo, command: [cat], reacts_to: [E]}]";

fn refusal_to_serve(project: &Project, flags: &[&str]) -> String {
    project.run(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat()).expect(1).stderr
}

#[test]
fn a_fire_is_text_or_a_body_or_any_other_json() {
    let (nats, project) = (Nats::new(), Project::new(ECHO));
    let daemon = nats.serve(&project);
    for body in ["plain", r#"{"goal": "body", "input": [1]}"#, r#"{"order":7}"#] {
        nats.send("lattice.fire.echo", body);
    }
    let runs = daemon.settled_runs(3);
    let read: Value = runs.iter().rev().map(|run| json!([run["goal"], run["input"]])).collect();
    assert_eq!(read, json!([["plain", null], ["body", [1]], [r#"{"order":7}"#, {"order": 7}]]));
    nats.wait_until_consumed("lattice_fires");
}

#[test]
fn a_call_is_answered_with_the_run_or_the_refusal() {
    let (nats, project) = (Nats::new(), Project::new(ECHO));
    let _daemon = nats.serve(&project);
    let call = |goal: &[u8]| nats.request("lattice.call.echo", &[("Lattice-Key", "k")], goal);
    let run = call(b"go");
    assert_eq!((&run["output"], &run["key"]), (&json!("go"), &json!("k")));
    assert_eq!(call(b"go"), run);
    assert_eq!(call(b"other")["error"]["code"], "KEY_CONFLICT");
    assert_eq!(nats.send("lattice.call.nobody", "go")["error"]["code"], "UNKNOWN_TARGET");
}

#[test]
fn what_is_published_while_no_daemon_is_up_runs_later() {
    let (nats, project) = (Nats::new(), Project::new(ECHO));
    nats.serve(&project).kill();
    for _ in 0..2 {
        nats.request("lattice.fire.echo", &[("Lattice-Key", "k")], b"fired");
    }
    nats.send("lattice.event.E", "emitted");
    let daemon = nats.serve(&project);
    nats.wait_until_consumed("lattice_fires");
    nats.wait_until_consumed("lattice_events");
    let outputs: Vec<_> = daemon.settled_runs(2).iter().map(|run| run["output"].clone()).collect();
    assert!(outputs == ["fired", "emitted"] || outputs == ["emitted", "fired"], "{outputs:?}");
}

#[test]
fn a_redelivered_message_starts_nothing() {
    let (mut nats, project) = (Nats::new(), Project::new(ECHO));
    nats.serve(&project).kill();
    nats.send("lattice.fire.echo", "fired");
    nats.send("lattice.event.E", "emitted");
    // A server that is restored from before the acknowledgements delivers both again.
    nats.stop();
    let backup = nats.back_up();
    for _ in 0..2 {
        nats.restore(&backup);
        nats.start();
        assert_eq!(nats.stored("lattice_fires").len(), 1);
        let daemon = nats.serve(&project);
        nats.wait_until_consumed("lattice_fires");
        nats.wait_until_consumed("lattice_events");
        assert_eq!(daemon.settled_runs(2).len(), 2);
        nats.stop();
    }
}

#[test]
fn lifecycle_messages_come_in_order_across_a_kill_and_an_outage() {
    let (mut nats, project) = (Nats::new(), Project::new(CHAIN).with_steps());
    nats.record_lifecycle();
    project.hold("b");
    let daemon = nats.serve(&project);
    nats.send("lattice.fire.a", "go");
    project.wait_for_calls("b", 1);
    nats.stop();
    daemon.kill();
    project.release("b");
    let daemon = nats.serve(&project);
    let run = daemon.settled_runs(1).remove(0);
    assert_eq!(run["output"], "c(b(a(go)))");
    nats.start();
    let seen = nats.wait_for_stored("seen", 8);
    let subjects: Vec<_> =
        seen.iter().map(|message| &message.subject["lattice.".len()..]).collect();
    let expected = "run.a.running node.a.started node.a.completed node.b.started \
                    node.b.completed node.c.started node.c.completed run.a.completed";
    assert_eq!(subjects.join(" "), expected);
    assert!(seen.iter().all(|message| message.header("Nats-Msg-Id").starts_with(id_of(&run))));
    assert_eq!((&seen[2].json()["run"], &seen[2].json()["output"]), (&run["id"], &json!("a(go)")));
}

#[test]
fn runs_go_on_through_an_outage_and_their_events_start_runs_after_it() {
    let mut nats = Nats::new();
    let project = Project::new(&format!("{CHAIN}  - {{id: tells, command: [cat], emits: [E]}}"));
    project.write("workflows/echo.yaml", ECHO);
    let project = project.with_steps();
    let daemon = nats.serve(&project);
    nats.stop();
    assert_eq!(daemon.fire("tells", "news")["status"], "completed");
    nats.start();
    assert_eq!(daemon.settled_runs(2)[0]["target"], "echo");
    nats.send("lattice.fire.c", "after");
    assert_eq!(daemon.settled_runs(3)[0]["output"], "c(after)");
    assert_eq!(nats.send("lattice.call.c", "call")["output"], "c(call)");
}

#[test]
fn a_server_that_lost_its_streams_gets_new_ones_whose_sequences_are_not_mistaken() {
    let (mut nats, project) = (Nats::new(), Project::new(ECHO));
    let daemon = nats.serve(&project);
    nats.send("lattice.fire.echo", "before");
    daemon.settled_runs(1);
    nats.stop();
    nats.wipe();
    nats.start();
    nats.wait_until_consumed("lattice_fires");
    assert_eq!(nats.send("lattice.fire.echo", "after")["seq"], 1);
    assert_eq!(daemon.settled_runs(2)[0]["output"], "after");
}

#[test]
fn a_fire_is_acknowledged_before_its_call_ends_so_no_ack_wait_can_repeat_it() {
    let (nats, project) = (Nats::new(), Project::new(CHAIN).with_steps());
    project.hold("c");
    let daemon = nats.serve(&project);
    nats.send("lattice.fire.c", "go");
    project.wait_for_calls("c", 1);
    wait_until("the fire to leave the stream", || nats.stored("lattice_fires").is_empty());
    project.release("c");
    assert_eq!((daemon.settled_runs(1).len(), project.calls(["c"])), (1, [1]));
}

#[test]
fn a_message_that_cannot_start_a_run_is_rejected_with_the_reason_and_holds_up_no_other() {
    let (nats, project) = (Nats::new(), Project::new(ECHO));
    let daemon = nats.serve(&project);
    nats.send("lattice.fire.nobody", "lost");
    nats.send("lattice.fire.late", "waits for its file");
    for body in [&b""[..], b"\xc3\x28", br#"{"goal": 5}"#] {
        nats.request("lattice.fire.echo", &[], body);
    }
    nats.send("lattice.event.no/such$name", "x");
    nats.wait_for_stored("lattice_rejected", 4);
    project.write("workflows/late.yaml", "agents: [{id: late, command: [cat]}]");
    assert_eq!(daemon.settled_runs(1)[0]["target"], "late");
    let rejected = nats.wait_for_stored("lattice_rejected", 5);
    assert!(rejected[..4].iter().all(|message| message.json()["error"]["code"] == "BAD_REQUEST"));
    let last = rejected[4].json();
    assert_eq!(
        json!([last["subject"], last["payload"], last["error"]["code"]]),
        json!(["lattice.fire.nobody", "lost", "UNKNOWN_TARGET"])
    );
    nats.wait_until_consumed("lattice_fires");
}

#[test]
fn an_output_too_large_for_a_message_is_sent_by_reference() {
    let nats = Nats::new();
    nats.record_lifecycle();
    let project = Project::new(
        "agents: [{id: big, command: [sh, -c, 'head -c 1100000 /dev/zero | tr -c x x']}]",
    );
    let daemon = nats.serve(&project);
    let reply = nats.send("lattice.call.big", "go");
    assert_eq!((&reply["status"], &reply["output"]), (&json!("completed"), &Value::Null));
    let seen = nats.wait_for_stored("seen", 4);
    for path in [reply["ref"].as_str().unwrap(), seen[2].header("Lattice-Ref")] {
        let (_, whole) = Daemon::send(daemon.request(Method::GET, path));
        assert_eq!(whole["output"].as_str().unwrap().len(), 1_100_000);
    }
}

#[test]
fn protocol_text_in_a_goal_or_key_reaches_no_subject_or_header() {
    let nats = Nats::new();
    let project = Project::new("agents: [{id: a, command: [cat], emits: [Out]}]");
    let daemon = nats.serve(&project);
    let text = "$(id) {{ 1 }} \"\u{1b}[2J\r\nLattice-Hops: 9\r\n\r\nPUB lattice.fire.a 1\r\nx";
    let (_, run) = daemon.post("/v1/fire/a?wait=true", json!({"goal": text, "key": text}));
    let event = nats.wait_for_stored("lattice_events", 1).remove(0);
    assert_eq!((&*event.subject, &*event.text), ("lattice.event.Out", text));
    assert_eq!([event.header("Lattice-Root"), event.header("Lattice-Hops")], [id_of(&run), "1"]);
    assert_eq!(daemon.runs().len(), 1);
}

#[test]
fn a_stopping_daemon_sends_what_is_left() {
    let (nats, project) = (Nats::new(), Project::new(CHAIN).with_steps());
    nats.record_lifecycle();
    project.hold("c");
    let daemon = nats.serve(&project);
    daemon.submit("c", "go");
    project.wait_for_calls("c", 1);
    daemon.process.signal(Signal::TERM);
    wait_until("the drain", || daemon.process.stderr().contains("stopping"));
    project.release("c");
    daemon.process.finish().expect(0);
    assert_eq!(nats.wait_for_stored("seen", 4)[3].subject, "lattice.run.c.completed");
}

#[test]
fn unsent_messages_keep_their_run_but_do_not_stop_a_daemon_without_nats_from_pruning() {
    let (mut nats, project) = (Nats::new(), Project::new(ECHO));
    nats.record_lifecycle();
    let daemon = project.serve(&["--nats", &nats.url(), "--retain", "1ms"]);
    nats.stop();
    let unsent = daemon.fire("echo", "unsent");
    assert_eq!(daemon.settled(&unsent)["status"], "completed");
    daemon.kill();
    let daemon = project.serve(&["--retain", "1ms"]);
    let later = daemon.fire("echo", "later");
    wait_until("the pruning", || daemon.runs().iter().all(|run| run["id"] != later["id"]));
    daemon.kill();
    nats.start();
    let _daemon = nats.serve(&project);
    assert_eq!(nats.wait_for_stored("seen", 4)[3].json()["output"], "unsent");
}

#[test]
fn another_store_is_refused_on_the_same_prefix_and_served_on_any_other() {
    let (nats, first, second) = (Nats::new(), Project::new(ECHO), Project::new(ECHO));
    let url = nats.url();
    let _first = first.serve(&["--nats", &url, "--prefix", "a.b"]);
    let refusal = refusal_to_serve(&second, &["--nats", &url, "--prefix", "a.b"]);
    assert_has(&*refusal, "belongs to another store");
    assert_has(refusal, "--prefix");
    let daemon = second.serve(&["--nats", &url, "--prefix", "a_b"]);
    nats.send("a_b.fire.echo", "go");
    assert_eq!(daemon.settled_runs(1)[0]["output"], "go");
}

#[test]
fn a_server_without_jetstream_or_never_reached_is_refused() {
    let (mut nats, project) = (Nats::with_flags(&[]), Project::new(ECHO));
    assert_has(refusal_to_serve(&project, &["--nats", &nats.url()]), "-js");
    nats.stop();
    assert_has(refusal_to_serve(&project, &["--nats", &nats.url()]), "cannot connect to NATS");
}

#[test]
fn a_token_or_a_password_is_used_and_never_shown() {
    let with = |nats: &Nats, login: &str| nats.url().replace("//", &format!("//{login}@"));
    let token = Nats::with_flags(&["-js", "--auth", "s3cret"]);
    let user = Nats::with_flags(&["-js", "--user", "me", "--pass", "s3cret/@"]);
    let project = Project::new(ECHO);
    for url in [token.url(), with(&user, "me:s3cret-not")] {
        let refusal = refusal_to_serve(&project, &["--nats", &url]);
        assert!(refusal.contains("authorization") && !refusal.contains("s3cret"), "{refusal}");
    }
    for flags in [
        &["--nats", &token.url(), "--nats-token", "s3cret"][..],
        &["--nats", &with(&token, "s3cret")],
        &["--nats", &with(&user, "me:s3cret%2F%40")],
    ] {
        let daemon = project.serve(flags);
        wait_until("the connection", || daemon.process.stderr().contains("connected to NATS"));
        assert!(!daemon.process.stderr().contains("s3cret"));
    }
}

#[test]
fn streams_that_are_deleted_under_the_daemon_are_made_again() {
    let (nats, project) = (Nats::new(), Project::new(ECHO));
    let daemon = nats.serve(&project);
    nats.send("lattice.call.echo", "before");
    nats.jetstream(async |jetstream| jetstream.delete_stream("lattice_events").await.unwrap());
    project.run(&["emit", "E", "after"]).expect(0);
    assert_eq!(daemon.settled_runs(2)[0]["output"], "after");
}

#[test]
fn consumed_events_are_trimmed_from_their_stream() {
    let (nats, project) = (Nats::new(), Project::new(ECHO));
    let _daemon = project.serve(&["--nats", &nats.url(), "--retain", "1ms"]);
    assert_eq!(nats.send("lattice.event.E", "x")["seq"], 1);
    wait_until("the trim", || nats.stored("lattice_events").is_empty());
}

#[test]
fn tls_checks_the_server_and_shows_a_client_certificate() {
    let keys = Project::new("");
    keys.script(
        "make",
        r#"set -e
new() { n=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
  -subj "/CN=$n" -keyout "$n.key" -out "$n.pem" "$@"; }
new ca
new stranger
for name in server client; do
  new $name -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
done"#,
    );
    let made = std::process::Command::new("sh").arg("make").current_dir(keys.path("")).output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    let [ca, stranger, server, server_key, client, client_key] =
        ["ca.pem", "stranger.pem", "server.pem", "server.key", "client.pem", "client.key"]
            .map(|name| keys.path(name).display().to_string());
    let tls = ["-js", "--tls", "--tlscert", &server, "--tlskey", &server_key];
    let mutual = [&tls[..], &["--tlsverify", "--tlscacert", &ca]].concat();
    let (plain, tls, mutual) = (Nats::new(), Nats::with_flags(&tls), Nats::with_flags(&mutual));
    for (nats, flags, refusal) in [
        (&tls, &["--nats-ca", &ca][..], None),
        (&tls, &[], Some("cannot connect")),
        (&tls, &["--nats-ca", &stranger], Some("UnknownIssuer")),
        (&tls, &["--nats-ca", "missing.pem"], Some("cannot read missing.pem")),
        (&plain, &["--nats-ca", &ca], Some("does not offer it")),
        (&mutual, &["--nats-ca", &ca], Some("cannot connect")),
        (&mutual, &["--nats-ca", &ca, "--nats-cert", &client, "--nats-key", &client_key], None),
    ] {
        let (project, url) = (Project::new(ECHO), nats.url());
        let flags = [&["--nats", &url], flags].concat();
        if let Some(refusal) = refusal {
            assert_has(refusal_to_serve(&project, &flags), refusal);
            continue;
        }
        let daemon = project.serve(&flags);
        // An event starts its run only once it has been through the server.
        project.run(&["emit", "E", "there and back"]).expect(0);
        assert_eq!(daemon.settled_runs(1)[0]["output"], "there and back");
    }
}
