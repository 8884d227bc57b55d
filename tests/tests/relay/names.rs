//! The names of tools in the pool.

use std::collections::BTreeMap;

use mcpd_tests::*;

fn server(name: &str, tools: &[&str], more: &[&str]) -> (String, Value) {
    (name.to_owned(), fixture(&[&["--name", name, "--tools", &tools.join(",")], more].concat()))
}

/// Each pool name, with the `server/tool` that a call to it reaches.
fn routes(daemon: &Daemon) -> BTreeMap<String, String> {
    let mut editor = daemon.editor();
    editor.tools().into_iter().map(|name| (name.clone(), editor.text(&name, json!({})))).collect()
}

#[test]
fn clashing_and_long_names_are_distinct_valid_stable_and_callable() {
    let long = ["a", "b"].map(|end| format!("{}{end}", "x".repeat(69)));
    let servers: [(&str, &[&str]); 6] = [
        ("long", &[&long[0], &long[1]]),
        ("a", &["b__c"]),
        ("a__b", &["c"]),
        ("my-server", &["tool"]),
        ("my.server", &["tool"]),
        ("odd", &["Get", "get", "get-it", "get_it", "résumé", "with space", "a/b"]),
    ];
    let pool = |slow: usize| {
        let entries = servers.iter().enumerate().map(|(index, (name, tools))| {
            server(name, tools, if index % 2 == slow { &["--start-delay=150"] } else { &[] })
        });
        let daemon = Daemon::with_servers(entries.collect());
        servers.iter().for_each(|(name, _)| drop(daemon.wait_for_state(name, "ready")));
        daemon
    };
    let daemon = pool(0);
    let found = routes(&daemon);

    let mut reached: Vec<_> = found.values().cloned().collect();
    let mut all: Vec<_> =
        servers.iter().flat_map(|(name, tools)| tools.iter().map(move |t| format!("{name}/{t}"))).collect();
    reached.sort();
    all.sort();
    assert_eq!(reached, all);

    let mut folded = std::collections::BTreeSet::new();
    for name in found.keys() {
        assert!(name.len() <= 53 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)), "{name}");
        let lower = name.to_lowercase();
        let words: Vec<_> = lower.split(['_', '-']).filter(|word| !word.is_empty()).collect();
        assert!(folded.insert(words.join("_")), "an editor would confuse {name} with another of {found:?}");
    }
    assert_ne!(daemon.status()["problems"], json!([]), "the clashes are not reported");
    assert_eq!(routes(&pool(1)), found, "the names depend on the order of starting");
}

#[test]
fn a_call_takes_every_spelling_and_refuses_an_ambiguous_or_unknown_one() {
    let servers = [server("Git-Hub", &["list_issues", "both"], &[]), server("other", &["both"], &[])];
    let daemon = Daemon::with_servers(servers.into_iter().collect());
    let mut editor = daemon.editor();
    for name in ["Git-Hub__list_issues", "mcp__git_hub_list_issues", "list_issues"] {
        assert_eq!(editor.text(name, json!({})), "Git-Hub/list_issues");
    }
    for (name, hints) in
        [("both", &["Git-Hub__both", "other__both"][..]), ("Git-Hub__list_isues", &["Git-Hub__list_issues"])]
    {
        let error = editor.request("tools/call", json!({ "name": name }))["error"].take();
        assert_eq!(error["code"], -32602);
        assert_mentions(&error["message"], hints);
    }
    assert!(daemon.connect(&["--names", "omp"]).open().tools().contains(&"mcp__git_hub_list_issues".to_owned()));
}

#[test]
fn a_single_server_keeps_its_own_names() {
    let daemon = Daemon::with_servers([server("odd", &["with space", "a.b"], &[])].into_iter().collect());
    for connect in [daemon.connect(&["odd"]), daemon.connect_http("/mcp/odd")] {
        let mut editor = connect.open();
        assert_eq!(editor.tools(), ["with space", "a.b"]);
        assert_eq!(editor.text("a.b", json!({})), "odd/a.b");
    }
}

#[test]
fn every_page_of_a_list_is_read() {
    for era in Era::BOTH {
        let daemon = Daemon::with_servers(json!({ "fix": fixture(&[era.flag(), "--tool-count=8", "--page-size=3"]) }));
        daemon.wait_for_state("fix", "ready");
        assert_eq!(daemon.editor().tools(), (0..8).map(|n| format!("fix__tool_{n}")).collect::<Vec<_>>());
    }
}

#[test]
fn a_malformed_tool_is_repaired_or_withheld_and_reported() {
    let home = Home::new();
    let tools = json!([
        { "name": "good", "inputSchema": { "type": "object" } },
        { "name": "no_schema" },
        { "name": "untyped_input", "inputSchema": { "anyOf": [{ "required": ["a"] }, { "required": ["b"] }] } },
        { "name": "untyped_output", "inputSchema": { "type": "object" }, "outputSchema": { "anyOf": [] } },
        { "name": "string_input", "inputSchema": { "type": "string" } },
        { "description": "It has no name." },
        17,
    ]);
    home.write("tools.json", tools.to_string());
    let daemon = home.serve(json!({ "fix": fixture(&["--tools-file", &home.arg("tools.json")]) }));
    daemon.wait_for_state("fix", "ready");
    let mut editor = daemon.editor();
    for tool in editor.list("tools/list", "tools") {
        assert_eq!(tool["inputSchema"]["type"], "object", "{tool}");
        assert!(tool.get("outputSchema").is_none_or(|schema| schema["type"] == "object"), "{tool}");
        editor.text(tool["name"].as_str().unwrap(), json!({}));
    }
    assert_eq!(editor.tools()[0], "fix__good");
    assert_mentions(&daemon.status()["problems"], &["no_schema", "untyped_input", "untyped_output", "string_input"]);
}

#[test]
fn an_unknown_name_is_quoted_in_short() {
    let daemon = Daemon::with_servers(json!({ "fix": fixture(&[]) }));
    let error = daemon.editor().request("tools/call", json!({ "name": "x".repeat(300_000) }))["error"].to_string();
    assert!(error.contains("Unknown tool") && error.len() < 500, "{} bytes", error.len());
}
