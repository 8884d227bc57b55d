//! The three fixed tools of search discovery, as a model is told of them.

use super::sight::Sight;
use crate::protocol::Json;

pub(super) const DEFINITIONS: [Json; 3] = [
    Json::literal(concat!(
        r#"{"name":"search_tools","description":"Find tools by what they do. Many more tools are available than are "#,
        r#"listed, so search before deciding that a task can't be done. Search once for each step of a task. Returns "#,
        r#"names, summaries and parameters, best first.","inputSchema":{"type":"object","properties":{"query":{"type":"#,
        r#""string","description":"What the tool should do, in a few words"},"limit":{"type":"integer","description":"#,
        r#""How many tools to return; 8 by default"}},"required":["query"]},"annotations":{"readOnlyHint":true}}"#,
    )),
    Json::literal(concat!(
        r#"{"name":"describe_tool","description":"Get the full description and input schema of a tool that "#,
        r#"search_tools found.","inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"#,
        r#""The tool's name"}},"required":["name"]},"annotations":{"readOnlyHint":true}}"#,
    )),
    Json::literal(concat!(
        r#"{"name":"call_tool","description":"Call a tool that search_tools found, with arguments that fit the input "#,
        r#"schema from describe_tool.","inputSchema":{"type":"object","properties":{"name":{"type":"string","#,
        r#""description":"The tool's name"},"arguments":{"type":"object","description":"The tool's arguments","#,
        r#""additionalProperties":true}},"required":["name"]}}"#,
    )),
];

pub(super) fn include(name: &str) -> bool {
    matches!(name, "search_tools" | "describe_tool" | "call_tool")
}

pub(super) fn instructions(sight: &Sight) -> String {
    let servers: Vec<_> = sight.sources.iter().map(|source| source.server.name()).collect();
    format!(
        "Find tools with search_tools, read one's schema with describe_tool, and run it with call_tool. They reach the \
         tools of these servers, and of any added later: {}.",
        servers.join(", ")
    )
}
