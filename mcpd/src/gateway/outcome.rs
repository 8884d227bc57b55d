//! A tool's result in the two forms that the gateway hands on: oMLX's `content`, and text for a model.

use mcpd_proto::v1::call_tool_response;

use super::json::Members;
use crate::protocol::{Json, Object};

pub struct ToolResult {
    /// As the server sent it.
    pub whole: Json,
    pub is_error: bool,
    blocks: Vec<Object>,
    structured: Option<Json>,
}

impl ToolResult {
    /// The result, or why there is none.
    pub fn of(outcome: Option<call_tool_response::Outcome>) -> Result<Self, String> {
        let unreadable = || "the server's result is not a JSON object; `mcpctl trace` shows it".to_owned();
        match outcome.ok_or_else(unreadable)? {
            call_tool_response::Outcome::Error(error) => Err(error.message),
            call_tool_response::Outcome::ResultJson(text) => Self::parse(text).ok_or_else(unreadable),
        }
    }

    fn parse(text: String) -> Option<Self> {
        let whole = Json::parse(text).ok()?;
        let mut result = whole.to_object()?;
        let content = result.take("content").map(|content| content.to_array().unwrap_or_else(|| vec![content]));
        Some(Self {
            is_error: result.flag("isError"),
            blocks: content.into_iter().flatten().map(block).collect(),
            structured: result.take("structuredContent"),
            whole,
        })
    }

    /// A string for one block, an array of strings for several, the structured content for none.
    pub fn content(&self) -> Option<Json> {
        let string = |block: &Object| match block.given("text").or(block.given("data")) {
            Some(value) if value.is_string() => value.clone(),
            _ => block.to_json().text().into(),
        };
        match self.blocks.as_slice() {
            [] => self.structured.clone(),
            [block] => Some(string(block)),
            blocks => Some(Json::array(blocks.iter().map(string))),
        }
    }

    /// All that a model can read in it. Binary data is only named, since as base64 it would fill the context.
    pub fn text(&self) -> String {
        let mut lines: Vec<_> = self.blocks.iter().map(block_text).collect();
        if !self.blocks.iter().any(|block| block.has("text")) {
            lines.extend(self.structured.as_ref().map(Json::to_string));
        }
        lines.join("\n")
    }
}

/// What a server has put in a block's place is taken for text, so that it and its neighbours are not lost.
fn block(value: Json) -> Object {
    let as_text = || Object::new().with("text", if value.is_string() { value.clone() } else { value.text().into() });
    value.to_object().unwrap_or_else(as_text)
}

fn block_text(block: &Object) -> String {
    let resource = block.object("resource");
    let body = resource.as_ref().unwrap_or(block);
    if let Some(text) = body.text("text") {
        text
    } else if body.has("data") || body.has("blob") {
        let labels: Vec<_> = ["mimeType", "uri"].into_iter().filter_map(|key| body.text(key)).collect();
        format!("[binary content, not shown: {}]", labels.join(" "))
    } else {
        block.to_json().to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::ToolResult;

    #[test]
    fn a_model_reads_text_resources_and_structure_but_no_base64() {
        let text = |result: &str| ToolResult::parse(result.to_owned()).unwrap().text();
        assert_eq!(
            text(
                r#"{"content":[{"type":"text","text":"a"},{"type":"image","data":"AAAA","mimeType":"image/png"},
                {"type":"resource","resource":{"uri":"x:1","text":"b"}},{"type":"resource_link","uri":"x:2"}],
                "structuredContent":{"a":1}}"#
            ),
            "a\n[binary content, not shown: image/png]\nb\n{\"type\":\"resource_link\",\"uri\":\"x:2\"}"
        );
        assert_eq!(text(r#"{"content":[],"structuredContent":{"n":1e400}}"#), r#"{"n":1e400}"#);
        assert!(text(r#"{"content":[{"type":"text","text":"cut \ud83d"}]}"#).starts_with("cut \u{fffd}"));
    }
}
