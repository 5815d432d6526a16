//! Logging in to NATS with an NKey, and with a `.creds` file.

use crate::support::*;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

const ECHO: &str = "agents: [{id: echo, command: cat, reacts_to: E}]";

fn server(project: &Project, config: String) -> Nats {
    project.write("nats.conf", config);
    Nats::with_flags(&["-js", "-c", project.path("nats.conf").to_str().unwrap()])
}

/// With NATS, an event starts its run only once it has come back from the stream.
#[track_caller]
fn assert_serves(project: &Project, nats: &Nats, login: [&str; 2], seed: &str) {
    let daemon = project.serve(&["--nats", &nats.url(), login[0], login[1]]);
    let before = daemon.runs().len();
    daemon.post("/v1/events/E", json!("through"));
    assert_eq!(daemon.settled_runs(before + 1)[0]["output"], "through");
    assert!(!daemon.process.stderr().contains(seed));
}

#[track_caller]
fn assert_refused(project: &Project, nats: &Nats, login: [&str; 2], seed: &str, cause: &str) {
    let served = project.run(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--nats",
        &nats.url(),
        login[0],
        login[1],
    ]);
    assert_ne!(served.code, Some(0));
    assert_has(&*served.stderr, cause);
    assert!(!served.stderr.contains(seed), "{}", served.stderr);
}

#[test]
fn an_nkey_seed_logs_in_and_is_never_shown() {
    let (project, user) = (Project::new(ECHO), KeyPair::new_user());
    let nats =
        server(&project, format!("authorization {{users: [{{nkey: {}}}]}}", user.public_key()));
    let (seed, stranger) = (user.seed().unwrap(), KeyPair::new_user().seed().unwrap());
    for (wrong, cause) in [(&*stranger, "authorization"), (&seed[1..], "--nats-nkey")] {
        assert_refused(&project, &nats, ["--nats-nkey", wrong], wrong, cause);
    }
    for written in [seed.clone(), format!("{seed}\r\n")] {
        assert_serves(&project, &nats, ["--nats-nkey", &written], &seed);
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

/// The file that `nsc` writes for a new user of `account`, and the seed in it.
fn creds(account: &KeyPair) -> (String, String) {
    let user = KeyPair::new_user();
    let token = jwt(account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    let seed = user.seed().unwrap();
    let file = format!(
        "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
    );
    (file, seed)
}

#[test]
fn a_creds_file_logs_in_however_it_was_saved_and_is_never_shown() {
    let (project, operator) = (Project::new(ECHO), KeyPair::new_operator());
    let [system, account] = [(); 2].map(|()| KeyPair::new_account());
    let unlimited =
        ["subs", "conn", "data", "payload", "mem_storage", "disk_storage", "streams", "consumer"];
    let limits: Value = unlimited.into_iter().map(|limit| (limit, -1)).collect();
    let accounts = json!({
        system.public_key(): jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(): jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    });
    let own = jwt(&operator, &operator, json!({"type": "operator"}));
    let nats = server(
        &project,
        format!(
            "operator: {own}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {accounts}\n",
            system.public_key()
        ),
    );
    let ((file, seed), (foreign, foreign_seed)) = (creds(&account), creds(&KeyPair::new_account()));
    let login = ["--nats-creds", "user.creds"];
    assert_refused(&project, &nats, login, &seed, "cannot read user.creds");
    project.write("user.creds", &seed);
    assert_refused(&project, &nats, login, &seed, "cannot read user.creds");
    project.write("user.creds", foreign);
    assert_refused(&project, &nats, login, &foreign_seed, "authorization");
    for saved in [file.clone(), format!("\u{feff}{}", file.replace('\n', "\r\n"))] {
        project.write("user.creds", saved);
        assert_serves(&project, &nats, login, &seed);
    }
}
