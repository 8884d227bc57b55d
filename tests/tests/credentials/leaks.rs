//! However a secret was supplied, and whoever prints it, it appears in nothing that mcpd shows or keeps.

use mcpd_tests::*;

use super::support::*;

/// Starts a trace, and waits until it shows traffic.
fn trace(daemon: &Daemon, tool: &str) -> Running {
    let trace = daemon.mcpctl_command(&["trace", "--json"]).start();
    eventually("the trace has begun", || {
        daemon.mcpctl(&["call", tool]);
        trace.stdout().contains("tools/call")
    });
    trace
}

/// Stops the daemon, and fails if any secret is in what it has shown or kept.
#[track_caller]
fn assert_no_leak(daemon: &mut Daemon, servers: &[&str], mut shown: Vec<(String, String)>, secrets: &[&str]) {
    let mut commands =
        vec![vec!["status"], vec!["logs"], vec!["activity"], vec!["tools"], vec!["doctor"], vec!["check"]];
    commands.extend([vec!["secret", "list"], vec!["reload"]]);
    commands.extend(
        servers.iter().flat_map(|server| ["status", "test", "reconnect", "logs"].map(|verb| vec![verb, server])),
    );
    for command in commands {
        for format in [&[][..], &["--json"]] {
            let ran = daemon.mcpctl_command(&command).args(format).run();
            assert!(matches!(ran.code, Some(0 | 1)), "{command:?}: {}", ran.output());
            shown.push((command.join(" "), ran.output()));
        }
    }
    for path in ["/v1/mcp/servers", "/v1/mcp/tools", "/metrics"] {
        shown.push((path.into(), daemon.get(path).expect(200).body));
    }
    shown.push(("the daemon's output".into(), daemon.stop(Signal::SIGTERM).output()));
    shown.push(("the state folder".into(), all_files(&daemon.join(".local"))));

    let leak = |(place, text): &(String, String), secret: &str| {
        let line = text.lines().find(|line| line.contains(secret))?;
        Some(format!("{place} shows {secret}: {line:.400}"))
    };
    let leaks: Vec<_> =
        shown.iter().flat_map(|place| secrets.iter().filter_map(|secret| leak(place, secret))).collect();
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
}

#[test]
fn secrets_that_a_child_prints_appear_nowhere() {
    let Some(keyring) = Keyring::start() else { return };
    let home = Home::new();
    set_secret(&keyring.daemon(&home), "key", "Kq7keyring01").ok();
    set_secret(&keyring.daemon(&home), "pem", "Kq7lineone06\nKq7line\"two07").ok();
    home.write("password", "Kq7command02\n");
    let env = json!({
        "A": "${keyring:key}", "B": "!cat ~/password", "C": "prefix-${FROM_OUTSIDE}", "API_TOKEN": "Kq7literal04",
        "D": "${keyring:pem}",
    });
    let print = r#"all="$A $B $C $API_TOKEN $D $0"; echo "stderr has $all" >&2; echo "stdout has $all""#;
    let server = |end| json!({ "command": "sh", "args": ["-c", format!("{print}; {end}"), "${IN_ARGS}"], "env": env });
    let mut failing = fixture(&[]);
    failing["env"] = json!({ "A": "${keyring:key}", "B": "!cat ~/password; echo Kq7keyring01 >&2; exit 1" });
    home.write_config(&json!({ "mcpServers": {
        "talks": server("exec mcpd-fixture"), "dies": server("exit 1"), "failing": failing,
        "missing": { "command": "/nowhere/${IN_ARGS}" },
    }}));
    let mut daemon = home.start_with(|command| {
        command.env(BUS, &keyring.bus).env("FROM_OUTSIDE", "Kq7variable03").env("IN_ARGS", "Kq7argument05");
    });
    wait_for_error(&daemon, "dies", "stderr has");
    let trace = trace(&daemon, "talks__pid");

    let mut editor = daemon.editor();
    let all = editor.text("talks__env", json!({}));
    assert_holds(&all, "Kq7keyring01");
    let text = json!({ "text": all });
    editor.text("talks__log", text.clone());
    editor.failure("talks__fail", text.clone());
    editor.request("tools/call", json!({ "name": "talks__reject", "arguments": { "code": 1, "message": all } }));
    let crash = editor.failure("talks__crash", text);
    trace.line_with("crash");
    daemon.mcpctl(&["logs", "talks"]).says("stderr has");

    let shown = [("a crash", crash), ("a call", editor.failure("dies__echo", json!({}))), ("trace", trace.stdout())];
    let shown = shown.map(|(place, text)| (place.to_owned(), text)).into();
    let secrets = ["keyring01", "command02", "variable03", "literal04", "argument05", "lineone06", "two07"];
    assert_no_leak(&mut daemon, &["talks", "dies", "failing", "missing"], shown, &secrets);
}

#[test]
fn an_inherited_secret_that_a_failing_command_prints_appears_nowhere() {
    let mut entry = fixture(&[]);
    entry["env"] = json!({ "KEY": "!echo refused $VAULT_TOKEN >&2; exit 1" });
    let mut daemon = home_with(json!({ "s": entry })).start_with(|command| {
        command.env("VAULT_TOKEN", "Kq7inherited01");
    });
    wait_for_error(&daemon, "s", "refused");
    assert_no_leak(&mut daemon, &["s"], Vec::new(), &["inherited01"]);
}

#[test]
fn secrets_in_headers_and_urls_appear_nowhere() {
    isolated(|| {
        let remote = Remote::start(&[]);
        let headers = json!({ "Authorization": "Bearer Kq7bearer01", "X-Key": "Kq7header02" });
        let at = |origin: &str, path: &str| json!({ "url": format!("{origin}{path}?key=Kq7%2Bquery03"), "headers": headers });
        // Nothing listens on this port of the namespace.
        let down = "http://127.0.0.1:9";
        let home = home_with(json!({
            "up": at(&remote.url(""), "/mcp"),
            "lost": at(&remote.url(""), "/${IN_PATH}/mcp"),
            "down": at(down, "/${IN_PATH}/mcp"),
            "basic": { "url": "http://user:Kq7password05@127.0.0.1:9/mcp?key=Kq7%2Bquery03" },
            "client": { "url": format!("{down}/mcp"), "oauth": { "grantType": "client_credentials", "clientId": "robot", "clientSecret": "Kq7client06" } },
        }));
        let mut daemon = home.start_with(|command| {
            command.env("IN_PATH", "Kq7path04");
        });
        let trace = trace(&daemon, "up__pid");
        let mut editor = daemon.editor();
        assert_holds(&editor.text("up__client", json!({})), "Kq7header02");
        trace.line_with("x-key");

        let mut shown = vec![("trace".to_owned(), trace.stdout())];
        for server in ["lost", "down", "basic", "client"] {
            shown.push((format!("a call to {server}"), editor.failure(&format!("{server}__echo"), json!({}))));
            shown.push((format!("login {server}"), daemon.mcpctl(&["login", server]).exits(1).output()));
        }
        let secrets = ["bearer01", "header02", "query03", "path04", "password05", "client06"];
        assert_no_leak(&mut daemon, &["up", "lost", "down", "basic", "client"], shown, &secrets);
    });
}

#[test]
fn tokens_appear_nowhere() {
    Session::run(json!({}), |mut session| {
        // One token comes from the keyring, and one from a refresh.
        session.restart(Signal::SIGTERM);
        let trace = trace(&session.daemon, "tracker__token");
        session.issuer.reject_tokens();
        let mut editor = session.daemon.editor();
        editor.text("tracker__token", json!({}));
        whoami(&mut editor);
        trace.line_with("first");

        let seen = session.issuer.seen();
        let tokens = ["access", "refresh"].iter().flat_map(|kind| seen[kind].as_array().unwrap());
        let tokens: Vec<_> = tokens.map(|token| token.as_str().unwrap()).collect();
        assert_eq!(tokens.len(), 4);
        assert_no_leak(&mut session.daemon, &["tracker"], vec![("trace".into(), trace.stdout())], &tokens);
    });
}
