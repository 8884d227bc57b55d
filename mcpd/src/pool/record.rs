//! Writes a call to the activity log and the metrics however it ends, even by being dropped.

use std::time::{Instant, SystemTime};

use super::{Client, lookup::Found};
use crate::{
    observe::activity::{Call, Ended},
    protocol::Object,
    supervisor::{Failure, Requester},
};

pub(super) struct Record<'a> {
    client: &'a Client,
    requester: &'a Requester,
    /// A call that never finds its tool is not recorded.
    pub tool: Option<Found>,
    began: (SystemTime, Instant),
    request_bytes: usize,
    response_bytes: usize,
    ended: Ended,
}

impl<'a> Record<'a> {
    pub fn begin(client: &'a Client, requester: &'a Requester, params: &Object) -> Self {
        let began = (SystemTime::now(), Instant::now());
        Self {
            client,
            requester,
            tool: None,
            began,
            request_bytes: params.size(),
            response_bytes: 0,
            ended: Ended::Cancelled,
        }
    }

    pub fn end(&mut self, outcome: &Result<Object, Failure>) {
        self.response_bytes = outcome.as_ref().map_or(0, Object::size);
        self.ended = match outcome {
            Ok(result) if result.flag("isError") => Ended::ToolError,
            Ok(_) => Ended::Ok,
            Err(Failure::Timeout(_)) => Ended::Timeout,
            Err(_) => Ended::Error,
        };
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let Some(Found { server, key: tool, is_listed }) = self.tool.take() else { return };
        let call = Call {
            began: self.began.0,
            client: self.requester.name.clone(),
            workspace: self.client.workspace_path(),
            server: server.definition.name.clone(),
            tool,
            is_listed,
            duration: self.began.1.elapsed(),
            request_bytes: self.request_bytes,
            response_bytes: self.response_bytes,
            ended: self.ended,
        };
        self.client.pool.metrics.record(&call);
        self.client.pool.activity.record(call);
    }
}
