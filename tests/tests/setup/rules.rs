//! An editor's rules that go by a server's name keep holding.

use std::os::unix::fs::PermissionsExt;

use super::*;

/// The rule, in `file`, names `guarded` and not `free`.
fn keeps_own_entry(app: App, file: &str, rule: Value) {
    let home = fresh();
    let entry = if app.0 == "opencode" { json!({ "type": "local", "command": ["FIXTURE"] }) } else { fixture(&[]) };
    let mut settings = json!({ app.2: { "guarded": entry, "free": entry } });
    if file == app.1 {
        settings.as_object_mut().unwrap().extend(rule.as_object().unwrap().clone());
    } else {
        home.write(file, rule.as_str().map_or_else(|| rule.to_string(), str::to_owned));
    }
    app.write(&home, &settings.to_string());

    setup(&home, &[]).says("goes by its name");
    assert_eq!(app.names(&home), ["guarded", "mcpd"]);
    assert_eq!(app.args(&home, "guarded"), "connect guarded");
    assert_eq!(app.args(&home, "mcpd"), "connect --except guarded");
    assert!(app.open(&home, "guarded").tools().contains(&"crash".to_owned()));
    let mut through_pool = app.open(&home, "mcpd");
    assert!(through_pool.tools().iter().all(|tool| tool.starts_with("free__")));
    let refusal = through_pool.request("tools/call", json!({ "name": "guarded__echo", "arguments": {} }));
    assert_eq!(refusal["error"]["code"], -32602);
    setup(&home, &[]).says("Nothing to change");
}

#[test]
fn claude_code_s_permissions_and_hooks() {
    let permissions = json!({ "permissions": { "deny": ["Bash(free:*)"], "ask": ["mcp__guarded__crash"] } });
    keeps_own_entry(CLAUDE_CODE, ".claude/settings.json", permissions);
    let hooks = json!({ "hooks": { "PreToolUse": [{ "matcher": "Edit|mcp__guarded__.*", "hooks": [] }] } });
    keeps_own_entry(CLAUDE_CODE, ".claude/settings.local.json", hooks);
}

#[test]
fn a_server_whose_name_ends_in_mcp_keeps_its_rules() {
    let home = fresh();
    home.write(".claude/settings.json", json!({ "permissions": { "deny": ["mcp__web-mcp__crash"] } }).to_string());
    CLAUDE_CODE.has(&home, json!({ "web-mcp": fixture(&[]) }));
    setup(&home, &[]);
    assert_eq!(CLAUDE_CODE.args(&home, "mcpd"), "connect --except web-mcp");
}

#[test]
fn hooks_with_a_regular_expression() {
    let hooks = |matcher: &str| json!({ "hooks": { "PreToolUse": [{ "matcher": matcher, "hooks": [] }] } });
    keeps_own_entry(CLAUDE_CODE, ".claude/settings.json", hooks("mcp__(?:guarded|other)__.*"));
    keeps_own_entry(GEMINI, GEMINI.1, hooks("mcp_(other|guarded)_.*"));

    let home = fresh();
    home.write(".codex/hooks.json", hooks("mcp__a__crash").to_string());
    let servers = "[mcp_servers]\na.command = \"FIXTURE\"\nb.command = \"FIXTURE\"\nc.command = \"FIXTURE\"\n";
    CODEX.write(&home, &format!("{servers}[[hooks.PreToolUse]]\nmatcher = \"mcp__b__.*\"\n"));
    setup(&home, &[]);
    let codex = home.read(CODEX.1);
    assert!(codex.contains(r#"["connect", "--except", "a", "--except", "b"]"#), "{codex}");
}

#[test]
fn a_rule_on_a_tool_s_own_name_keeps_every_server_under_its_own_entry() {
    for (app, file, rule) in [
        (CURSOR, ".cursor/cli-config.json", json!({ "permissions": { "deny": ["Mcp(*:crash)"] } })),
        (CURSOR, ".cursor/hooks.json", json!({ "hooks": { "preToolUse": [{ "matcher": "MCP:crash" }] } })),
        (GEMINI, GEMINI.1, json!({ "mcpServers": { "fix": fixture(&[]) }, "tools": { "exclude": ["crash"] } })),
    ] {
        let home = fresh();
        app.has(&home, json!({ "fix": fixture(&[]) }));
        home.write(file, rule.to_string());
        setup(&home, &[]).says("would miss tools");
        assert_eq!(app.names(&home), ["fix"]);
        assert_eq!(app.args(&home, "fix"), "connect fix");
    }
}

#[test]
fn such_a_rule_is_mended_for_an_editor_that_has_the_pool_already() {
    let home = fresh();
    GEMINI.has(&home, json!({ "fix": fixture(&[]) }));
    setup(&home, &[]);
    home.write(".gemini/policies/mine.toml", "[[rule]]\nmcpName = '*'\ntoolName = 'crash'\ndecision = 'deny'\n");
    home.mcpctl(&["doctor"]).says("past its own rule");
    setup(&home, &[]);
    assert_eq!([GEMINI.args(&home, "mcpd"), GEMINI.args(&home, "fix")], ["connect --except fix", "connect fix"]);
}

#[test]
fn a_server_that_one_project_denies_stays_on_in_the_others() {
    let home = fresh();
    home.write("app/.claude/settings.json", json!({ "deniedMcpServers": [{ "serverName": "fix" }] }).to_string());
    let state = json!({ "mcpServers": { "fix": fixture(&[]) }, "projects": { home.arg("app"): {} } });
    CLAUDE_CODE.write(&home, &state.to_string());
    setup(&home, &[]);
    assert_eq!(CLAUDE_CODE.args(&home, "mcpd"), "connect --except fix");
    assert_eq!(CLAUDE_CODE.open(&home, "fix").text("echo", json!({ "text": "on" })), "on");
}

#[test]
fn a_server_that_is_denied_by_its_command_or_url_does_not_return_through_the_pool() {
    let (home, remote) = (fresh(), Remote::start(&[]));
    let denied = json!([{ "serverCommand": [binary("mcpd-fixture"), "--banner"] }, { "serverUrl": remote.url("/*") }]);
    home.write(".claude/settings.json", json!({ "deniedMcpServers": denied }).to_string());
    CLAUDE_CODE.has(&home, json!({ "own": fixture(&["--banner"]), "free": fixture(&[]) }));
    CURSOR.has(&home, json!({ "web": { "url": remote.url("/mcp") } }));
    setup(&home, &[]).says("deniedMcpServers");
    assert_eq!(names(&pool(&home)), ["free", "web"]);
    assert_eq!(CLAUDE_CODE.args(&home, "mcpd"), "connect --except web");
}

#[test]
fn an_editor_that_admits_servers_by_their_commands_keeps_them() {
    let home = fresh();
    let allowed = json!({ "allowedMcpServers": [{ "serverCommand": [binary("mcpd-fixture")] }] });
    home.write(".claude/settings.json", allowed.to_string());
    CLAUDE_CODE.has(&home, json!({ "fix": fixture(&[]) }));
    setup(&home, &[]).says("allowedMcpServers").says("Nothing to change");
}

#[test]
fn an_editor_whose_rules_cannot_be_kept_is_warned_of() {
    let home = fresh();
    setup(&home, &["cursor", "zed"]);
    home.write(".cursor/cli-config.json", json!({ "permissions": { "deny": ["Mcp(fix:*)"] } }).to_string());
    fs::set_permissions(home.join(CURSOR.1), fs::Permissions::from_mode(0o444)).unwrap();
    ZED.write(&home, "{");
    WINDSURF.has(&home, json!({ "fix": fixture(&[]) }));
    setup(&home, &["windsurf"]).says("add `--except fix`").says("Zed may get");
    setup(&home, &["windsurf"]).never_says("may get");
}

#[test]
fn omp_s_approvals() {
    keeps_own_entry(OMP, ".omp/agent/config.yml", json!("tools:\n  approval:\n    mcp__guarded_crash: deny\n"));
}

#[test]
fn cursor_s_permissions() {
    keeps_own_entry(CURSOR, ".cursor/cli-config.json", json!({ "permissions": { "deny": ["Mcp(guarded:crash)"] } }));
    let moved = json!({ "permissions": { "deny": ["Mcp(guarded, crash)"] } });
    keeps_own_entry(CURSOR, ".config/cursor/cli-config.json", moved);
}

#[test]
fn vscode_s_approvals() {
    let rule = json!({ "chat.tools.eligibleForAutoApproval": { "guarded/crash": false } });
    keeps_own_entry(VSCODE, ".config/Code/User/settings.json", rule);
}

#[test]
fn gemini_s_policies() {
    let policy = json!("[[rule]]\nmcpName = \"guarded\"\ntoolName = \"crash\"\ndecision = \"deny\"\n");
    keeps_own_entry(GEMINI, ".gemini/policies/mine.toml", policy);
}

#[test]
fn opencode_s_tools() {
    keeps_own_entry(OPENCODE, OPENCODE.1, json!({ "agent": { "plan": { "tools": { "guard*": false } } } }));
    keeps_own_entry(OPENCODE, OPENCODE.1, json!({ "mode": { "plan": { "tools": { "guarded_*": false } } } }));
}

#[test]
fn zed_s_tool_permissions() {
    let tools = json!({ "mcp:guarded:crash": { "default": "confirm" } });
    keeps_own_entry(ZED, ZED.1, json!({ "agent": { "tool_permissions": { "tools": tools } } }));
}

#[test]
fn settings_for_one_server_never_spread_to_the_pool() {
    let home = fresh();
    let mut trusted = fixture(&[]);
    trusted["trust"] = json!(true);
    GEMINI.has(&home, json!({ "trusted": trusted }));
    let asks =
        "[mcp_servers.asks]\ncommand = \"FIXTURE\"\n[mcp_servers.asks.tools.crash]\napproval_mode = \"prompt\"\n";
    CODEX.write(&home, asks);
    setup(&home, &[]);
    let gemini = GEMINI.entries(&home);
    assert_eq!([&gemini["trusted"]["trust"], &gemini["mcpd"]["trust"]], [&json!(true), &Value::Null]);
    assert_eq!(CODEX.entries(&home)["asks"]["tools"], json!({ "crash": { "approval_mode": "prompt" } }));
    assert_eq!(CODEX.args(&home, "mcpd"), "connect --except asks");
}

#[test]
fn a_project_s_rule_holds_for_a_server_that_came_from_another_editor() {
    let home = fresh();
    home.write("project/.claude/settings.json", json!({ "permissions": { "deny": ["mcp__fix"] } }).to_string());
    CLAUDE_CODE.write(&home, &json!({ "projects": { home.arg("project"): {} } }).to_string());
    setup(&home, &[]);
    CURSOR.has(&home, json!({ "fix": fixture(&[]) }));
    setup(&home, &["cursor"]);
    assert_eq!(CLAUDE_CODE.args(&home, "mcpd"), "connect --except fix");
    assert_eq!(CLAUDE_CODE.args(&home, "fix"), "connect fix");
}

#[test]
fn trusting_a_project_does_not_get_its_servers_past_claude_code_s_rules() {
    let home = fresh();
    let servers = json!({ "denied": fixture(&[]), "refused": fixture(&[]), "free": fixture(&[]) });
    home.write("project/.mcp.json", json!({ "mcpServers": servers }).to_string());
    home.write(".claude/settings.json", json!({ "permissions": { "deny": ["mcp__denied__crash"] } }).to_string());
    let projects = json!({ home.arg("project"): { "disabledMcpjsonServers": ["refused"] } });
    CLAUDE_CODE.write(&home, &json!({ "projects": projects }).to_string());
    setup(&home, &[]);
    home.mcpctl(&["trust", "project", "--yes"]).ok();
    let mut editor = CLAUDE_CODE.open(&home, "mcpd");
    assert_eq!(editor.text("free__echo", json!({ "text": "hi" })), "hi");
    assert!(editor.tools().iter().all(|tool| tool.starts_with("free__")));
}

#[test]
fn an_editor_that_admits_only_listed_servers_gets_no_pool_entry() {
    let home = fresh();
    let servers = json!({ "listed": fixture(&[]), "unlisted": fixture(&[]) });
    GEMINI.write(&home, &json!({ "mcpServers": servers, "mcp": { "allowed": ["listed"] } }).to_string());
    setup(&home, &[]).says("mcp.allowed");
    assert_eq!(GEMINI.names(&home), ["listed", "unlisted"]);
    assert_eq!(GEMINI.args(&home, "listed"), "connect listed");
    assert_eq!(GEMINI.entries(&home)["unlisted"], fixture(&[]));
}
