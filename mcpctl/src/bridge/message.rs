//! The little that the bridge reads of a message, and the few messages that it writes itself.

use std::io::{BufRead, Write};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

pub const INVALID_REQUEST: i32 = -32600;
/// Not -32000, which some editors take as leave to send a call again.
pub const INTERNAL_ERROR: i32 = -32603;

#[derive(Deserialize)]
pub struct Envelope {
    id: Option<Box<RawValue>>,
    pub method: Option<String>,
    pub error: Option<IgnoredAny>,
}

impl Envelope {
    /// The id as it was written.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref().map(RawValue::get)
    }

    pub fn request_id(&self) -> Option<&str> {
        self.method.as_ref().and(self.id())
    }
}

pub fn is_batch(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"[")
}

/// Visits the message on a line, or each one of a batch, with its text. What isn't a message is left out.
pub fn each(line: &[u8], mut visit: impl FnMut(Envelope, &[u8])) {
    let mut one = |text: &[u8]| {
        if !is_batch(text)
            && let Ok(envelope) = serde_json::from_slice(text)
        {
            visit(envelope, text);
        }
    };
    if is_batch(line) {
        let members: Vec<&RawValue> = serde_json::from_slice(line).unwrap_or_default();
        members.into_iter().for_each(|member| one(member.get().as_bytes()));
    } else {
        one(line);
    }
}

/// The id of a result from the daemon, which writes it first, so that the result itself needn't be scanned.
pub fn result_id(line: &[u8]) -> Option<&str> {
    let rest = line.strip_prefix(br#"{"jsonrpc":"2.0","id":"#)?;
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (id, rest) = rest.split_at(values.byte_offset());
    str::from_utf8(id).ok().filter(|_| rest.starts_with(br#","result":"#))
}

/// The envelopes on a line that is too long to hold, and whether it is a batch. An id may well come last.
pub fn skim(line: &mut dyn BufRead) -> (Vec<Envelope>, bool) {
    if line.fill_buf().is_ok_and(is_batch) {
        (serde_json::from_reader(line).unwrap_or_default(), true)
    } else {
        (serde_json::from_reader(line).into_iter().collect(), false)
    }
}

/// The raw value at a path of keys.
pub fn field<'a>(text: &'a [u8], path: &[&str]) -> Option<&'a str> {
    let whole: &RawValue = serde_json::from_slice(text).ok()?;
    path.iter().try_fold(whole.get(), |object, key| {
        let object: std::collections::HashMap<String, &RawValue> = serde_json::from_str(object).ok()?;
        Some(object.get(*key)?.get())
    })
}

/// Lines on their way out.
#[derive(Default)]
pub struct Outbox(pub Vec<u8>);

impl Outbox {
    pub fn line(&mut self, line: &[u8]) {
        self.0.extend(line.trim_ascii_end());
        self.0.push(b'\n');
    }

    pub fn request(&mut self, id: &str, method: &str, params: &str) {
        let _ = writeln!(self.0, r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
    }

    pub fn notification(&mut self, method: &str, params: &str) {
        let _ = writeln!(self.0, r#"{{"jsonrpc":"2.0","method":"{method}","params":{params}}}"#);
    }

    pub fn empty_result(&mut self, id: &str) {
        let _ = writeln!(self.0, r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#);
    }

    /// Fails these requests: in one array if they came as a batch, otherwise a line each.
    pub fn errors<'a>(&mut self, ids: impl IntoIterator<Item = &'a str>, batch: bool, code: i32, text: &str) {
        let text = Value::from(text);
        let error = |id| format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":{text}}}}}"#);
        let errors: Vec<_> = ids.into_iter().map(error).collect();
        if batch && !errors.is_empty() {
            self.line(format!("[{}]", errors.join(",")).as_bytes());
        } else {
            errors.iter().for_each(|error| self.line(error.as_bytes()));
        }
    }

    /// Fails every request on a line.
    pub fn refuse(&mut self, line: &[u8], reason: &str) {
        let mut requests = Vec::new();
        each(line, |envelope, _| requests.push(envelope));
        self.errors(requests.iter().filter_map(Envelope::request_id), is_batch(line), INTERNAL_ERROR, reason);
    }
}
