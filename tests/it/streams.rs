//! Random replies in every protocol, split anywhere, and then damaged.

use crate::protocols::{PROTOCOLS, Say, agent, exchanges, protocol, say};
use crate::providers::output;
use crate::support::fuzz::{damage_bytes, damage_value, seeds, text, value};
use crate::support::*;
use fastrand::Rng;
use serde_json::{Value, json};

/// The same for the same seed: thoughts and texts, and then calls with their arguments.
fn speech(rng: &mut Rng) -> Vec<Say> {
    let words =
        (0..rng.u8(1..5)).map(|_| match (&*format!("x{}", text(rng)).leak(), rng.u8(..3)) {
            (text, 0) => Say::Thought(text, "signature"),
            (text, _) => Say::Text(text),
        });
    let mut said: Vec<_> = words.collect();
    for id in ["c1", "c2", "c3"].into_iter().take(rng.usize(..4)) {
        said.push(Say::Call(id, json!({id: value(rng, 2)}).to_string().leak()));
    }
    said
}

/// Its goal is a seed. It gives that seed's speech, as `change` leaves it, and then says `done`.
fn speaker(change: fn(&mut Rng, &mut Vec<u8>)) -> Model {
    Model::new(move |request| {
        let turns =
            request.body.get("messages").unwrap_or(&request.body["contents"]).as_array().unwrap();
        if turns.len() > 1 {
            return say(request, &[Say::Text("done")]);
        }
        let seed = turns[0].to_string().split('#').nth(1).unwrap().parse().unwrap();
        let rng = &mut Rng::with_seed(seed);
        let Reply::Raw(status, headers, pieces) = say(request, &speech(rng)) else {
            unreachable!()
        };
        let (mut bytes, mut pieces) = (pieces.concat(), Vec::new());
        if protocol(request) != "ollama" && rng.bool() {
            bytes.retain(|byte| *byte != b'\r');
        }
        change(rng, &mut bytes);
        while !bytes.is_empty() {
            pieces.push(bytes.drain(..bytes.len().min(rng.usize(1..100))).collect());
        }
        Reply::Raw(status, headers, pieces)
    })
}

#[test]
fn any_reply_is_put_together_wherever_its_bytes_are_split() {
    for provider in PROTOCOLS {
        let model = speaker(|_, _| {});
        let project = agent(&model, provider, "tools: [echo]");
        let daemon = project.serve(&[]);
        for (seed, mut rng) in seeds(25) {
            let (mut text, mut calls) = (String::new(), Vec::new());
            for said in speech(&mut rng) {
                match said {
                    Say::Text(more) => text += more,
                    Say::Call(_, arguments) => calls.push(arguments),
                    Say::Thought(..) => {}
                }
            }
            let run = daemon.fire("a", &format!("#{seed}#"));
            let shown = daemon.get(&format!("/v1/runs/{}?prompts=true", id_of(&run)));
            let reply = &shown["nodes"]["a"]["conversation"][0];
            assert_eq!(reply["text"], text, "{provider}");
            let heard: Vec<_> = reply["tool_calls"]
                .as_array()
                .unwrap()
                .iter()
                .map(|call| &call["arguments"])
                .collect();
            assert_eq!(heard, calls, "{provider}");
            if !calls.is_empty() {
                assert_eq!(output(&run), "done");
                assert_eq!(exchanges(&model.requests().pop().unwrap()).1.len(), calls.len());
            }
        }
    }
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    if rng.u8(..4) == 0 {
        return damage_bytes(rng, bytes);
    }
    let whole = String::from_utf8(std::mem::take(bytes)).unwrap();
    let (before, after) = if whole.starts_with("data: ") { ("data: ", "\n\n") } else { ("", "\n") };
    let events = whole
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix(before)?).ok());
    let mut events: Value = events.collect();
    (0..rng.u8(1..4)).for_each(|_| damage_value(rng, &mut events));
    for event in events.as_array().into_iter().flatten() {
        bytes.extend(format!("{before}{event}{after}").bytes());
    }
}

#[test]
fn a_damaged_reply_is_used_or_fails_its_step_and_the_daemon_goes_on() {
    for provider in PROTOCOLS {
        let model = speaker(damage);
        let project = agent(&model, provider, "tools: [echo], retries: 0");
        let daemon = project.serve(&[]);
        let mut statuses = std::collections::BTreeSet::new();
        for (seed, _) in seeds(60) {
            let run = daemon.fire("a", &format!("#{seed}#"));
            assert_eq!(run["status"] == "completed", run["error"].is_null());
            statuses.insert(run["status"].as_str().unwrap().to_owned());
        }
        assert!(statuses.iter().eq(["completed", "failed"]), "{provider}: {statuses:?}");
        assert!(!daemon.process.stderr().contains("panicked"));
    }
}
