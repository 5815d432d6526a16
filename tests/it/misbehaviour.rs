//! Providers and clients that misbehave, and files that never stop changing. Memory is capped throughout.

use crate::protocols::{PROTOCOLS, Say, agent, protocol, say};
use crate::providers::{failure, never, output};
use crate::support::*;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const MEBIBYTES: u64 = 300;

/// Writes `opening`, and then `piece` until the client leaves.
fn endless(opening: String, piece: String, pause: Duration) -> Reply {
    Reply::Wire(Box::new(move |socket| {
        socket.write_all(opening.as_bytes())?;
        loop {
            socket.write_all(piece.as_bytes())?;
            std::thread::sleep(pause);
        }
    }))
}

fn reset_after(opening: String) -> Reply {
    Reply::Wire(Box::new(move |socket| {
        socket.write_all(opening.as_bytes())?;
        let (linger, size) =
            (libc::linger { l_onoff: 1, l_linger: 0 }, size_of::<libc::linger>() as _);
        // SAFETY: the socket is open, and the option has the size that is given.
        unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_LINGER,
                (&raw const linger).cast(),
                size,
            )
        };
        Ok(())
    }))
}

fn head(status: u16, header: &str) -> String {
    format!("HTTP/1.1 {status} Scripted\r\n{header}\r\nconnection: close\r\n\r\n")
}

/// Does what the goal names, in the request's protocol.
fn rogue() -> Model {
    Model::new(|request| {
        let Reply::Raw(_, headers, pieces) = say(request, &[Say::Text("@@")]) else {
            unreachable!()
        };
        let (whole, ok) = (String::from_utf8(pieces.concat()).unwrap(), head(200, &headers[0]));
        let events: Vec<_> = whole
            .split_inclusive(if protocol(request) == "ollama" { "\n" } else { "\r\n\r\n" })
            .collect();
        let first_token = events.iter().position(|event| event.contains('@')).unwrap();
        let (begun, token) = (ok.clone() + &events[..first_token].concat(), events[first_token]);
        let (long, slowly, at_once) =
            ("x".repeat(1 << 16), Duration::from_millis(5), Duration::ZERO);
        let garbage = |text: &str| {
            let text = text.to_owned();
            Reply::Wire(Box::new(move |socket| socket.write_all(text.as_bytes())))
        };
        match request.body.to_string().split('#').nth(1).unwrap() {
            "hang" => never(),
            "hang midway" => Reply::Wire(Box::new(move |socket| {
                socket.write_all(begun.as_bytes()).map(|()| drop(never()))
            })),
            "drip headers" => endless("HTTP/1.1 200 OK\r\nx: ".into(), "x".into(), slowly),
            "drip nothing" => endless(begun, "\n".into(), slowly),
            "drip tokens" => endless(begun, token.into(), slowly),
            "reset" => reset_after(String::new()),
            "reset midway" => reset_after(begun + token),
            "flood tokens" => endless(begun, token.replace('@', &long), at_once),
            "flood a line" => endless(begun + token.split('@').next().unwrap(), long, at_once),
            "flood a body" => endless(head(200, "content-type: application/json"), long, at_once),
            "flood an error" => endless(head(500, "content-type: text/plain"), long, at_once),
            "flood headers" => endless("HTTP/1.1 200 OK\r\n".into(), "x: y\r\n".into(), at_once),
            "not HTTP" => garbage("\u{1b}[2J\0\u{1}"),
            "a web page" => {
                garbage(&(head(200, "content-type: text/html") + "<html>Sign in</html>"))
            }
            "nothing" => garbage(&ok),
            "deep JSON" => {
                garbage(&(begun + token.split('{').next().unwrap() + &"[".repeat(100_000) + "\n\n"))
            }
            "a false length" => garbage(&(head(200, "content-length: 99999999999") + "{}")),
            _ => garbage(&(ok + &whole)),
        }
    })
}

/// Each of `cases` is what the provider does, the run's code, and a part of its message.
#[track_caller]
fn assert_survives(keys: &str, cases: &[(&str, &str, &str)]) {
    let model = rogue();
    for provider in PROTOCOLS {
        let project = agent(&model, provider, &format!("retries: 0, {keys}")).capped(MEBIBYTES, 60);
        let daemon = project.serve(&[]);
        for (deed, code, cause) in cases {
            println!("{provider}: {deed}");
            let run = daemon.fire("a", &format!("#{deed}#"));
            assert_has(failure(&run, code), cause);
            assert!(failure(&run, code).len() < 2_000);
        }
        wait_until("a sound reply", || daemon.fire("a", "#behave#")["output"] == "@@");
    }
}

#[test]
fn a_provider_that_hangs_or_drips_runs_into_the_call_timeout() {
    let deeds = ["hang", "hang midway", "drip headers", "drip nothing", "drip tokens"];
    assert_survives(
        "call_timeout: 150ms",
        &deeds.map(|deed| (deed, "TIMEOUT", "`call_timeout` of 150ms")),
    );
}

#[test]
fn a_provider_that_resets_or_sends_garbage_fails_the_step_by_name() {
    let garbled = ["reset midway", "a web page", "nothing", "deep JSON", "a false length"];
    let garbled = garbled.map(|deed| (deed, "PROVIDER_ERROR", "the reply cannot be read"));
    let unanswered = ["reset", "not HTTP"].map(|deed| (deed, "PROVIDER_UNAVAILABLE", "provider `"));
    assert_survives("", &[&garbled[..], &unanswered].concat());
}

#[test]
fn a_provider_that_floods_is_cut_off_at_a_limit() {
    assert_survives(
        "",
        &[
            ("flood tokens", "OUTPUT_TOO_LARGE", "the limit is 16 MiB"),
            ("flood a line", "PROVIDER_ERROR", "the limit is 32 MiB"),
            ("flood a body", "PROVIDER_ERROR", "the limit is 32 MiB"),
            ("flood an error", "PROVIDER_UNAVAILABLE", "500"),
            ("flood headers", "PROVIDER_UNAVAILABLE", "too large"),
        ],
    );
}

#[test]
fn a_wait_of_ages_that_a_provider_asks_for_breaks_no_date() {
    for wait in ["1e300", "inf", "NaN", "-5", "99999999999999999999"] {
        let model =
            Model::new(move |_| Reply::Raw(429, vec![format!("retry-after: {wait}")], Vec::new()));
        let project = agent(&model, "openai", "retries: 1, timeout: 300ms");
        assert_eq!(project.fire("a", "go")["status"], "failed", "{wait}");
    }
}

/// Has read the response's first line, and reads no more until it is asked to.
fn stalled_client(daemon: &Daemon, path: &str) -> impl Iterator<Item = String> + use<> {
    let mut socket = TcpStream::connect(&daemon.address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (host, token) = (&daemon.address, &daemon.token);
    write!(socket, "GET {path} HTTP/1.0\r\nhost: {host}\r\nauthorization: Bearer {token}\r\n\r\n")
        .unwrap();
    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    assert_has(lines.next().unwrap(), "200");
    lines
}

#[test]
fn a_tail_that_never_reads_costs_bounded_memory_and_is_told_what_it_missed() {
    let project = Project::new("").capped(MEBIBYTES, 60);
    let daemon = project.serve(&[]);
    let mut lines = stalled_client(&daemon, "/v1/events");
    let (count, payload) = (MEBIBYTES as usize / 3, "x".repeat(4 << 20));
    for payload in std::iter::repeat_n(&*payload, count).chain(["last"]) {
        let request =
            daemon.request(reqwest::Method::POST, "/v1/events/E").body(payload.to_owned());
        assert_eq!(Daemon::send(request).0, 202);
    }
    let (mut got, mut missed) = (0, 0);
    for data in lines.by_ref().filter_map(|line| line.strip_prefix("data: ").map(str::to_owned)) {
        match data.parse::<usize>() {
            Ok(more) => missed += more,
            Err(_) if data.ends_with("\"last\"}") => break,
            Err(_) => got += 1,
        }
    }
    assert!(missed > 0 && got + missed == count, "{got} and {missed}");
}

#[test]
fn a_watcher_that_never_reads_holds_up_neither_its_run_nor_the_daemons_exit() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |_| {
        held.wait();
        let token =
            format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "x".repeat(500)}}]}));
        let body = token.repeat(15_000) + "data: [DONE]\n\n";
        Reply::Raw(200, vec!["content-type: text/event-stream".into()], vec![body.into()])
    });
    let project = agent(&model, "openai", "").capped(MEBIBYTES, 60);
    let daemon = project.serve(&[]);
    let run = daemon.submit("a", "go");
    let _clients = [format!("/v1/runs/{}/events", id_of(&run)), "/v1/events".into()]
        .map(|path| stalled_client(&daemon, &path));
    gate.open();
    assert_eq!(output(&daemon.settled(&run)).as_str().unwrap().len(), 7_500_000);
    daemon.process.signal(rustix::process::Signal::TERM);
    daemon.process.finish().expect(0);
}

/// `LATTICE_RELOADS=500` runs it for longer.
#[test]
fn under_load_every_reload_applies_and_each_run_sees_one_version() {
    let reloads = std::env::var("LATTICE_RELOADS").map_or(15, |count| count.parse().unwrap());
    let version = |number: usize| {
        format!(
            "defaults: {{provider: mock, model: m}}
agents: [{{id: a, prompt: '{{{{ goal }}}} {number}'}}, {{id: b{number}, depends_on: a, prompt: '{{{{ deps.a }}}} {number}'}}]"
        )
    };
    let model = Model::new(|request| Reply::text(request.user()));
    let project = Project::with_model(&model, &version(0)).capped(MEBIBYTES, 60 + reloads as u64);
    let (daemon, is_over) = (project.serve(&[]), AtomicBool::new(false));
    let fire = |goal: &str| -> usize {
        let run = daemon.fire("a", goal);
        let words: Vec<_> = output(&run).as_str().unwrap().split(' ').collect();
        assert_eq!(words, [goal, words[1], words[1]]);
        words[1].parse().unwrap()
    };
    let open_files =
        || std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap().count();
    let at_first = open_files();
    std::thread::scope(|scope| {
        for goal in ["p", "q", "r"] {
            let (fire, is_over) = (&fire, &is_over);
            scope.spawn(move || {
                let mut seen = 0;
                while !is_over.load(Ordering::Relaxed) {
                    let before = std::mem::replace(&mut seen, fire(goal));
                    assert!(before <= seen, "version {before} gave way to {seen}");
                }
            });
        }
        let saving = scope.spawn(|| {
            for number in 1..=reloads {
                project.write(
                    "workflows/.new",
                    if number % 5 == 0 { "agents: [".into() } else { version(number) },
                );
                std::fs::rename(
                    project.path("workflows/.new"),
                    project.path("workflows/main.yaml"),
                )
                .unwrap();
                wait_until("the save to apply", || match number % 5 {
                    0 => daemon.get("/v1/lattice")["errors"] != json!([]),
                    _ => fire("probe") == number,
                });
            }
        });
        let saved = saving.join();
        is_over.store(true, Ordering::Relaxed);
        saved.unwrap();
    });
    wait_until("its files to close", || open_files() < at_first + 10);
}
