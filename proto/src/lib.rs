//! What `mcpd` and `mcpctl` agree on: the gRPC API, where the daemon lives, and how an editor attaches.

pub mod attach;
pub mod config;
pub mod dial;
pub mod digest;
pub mod duration;
pub mod files;
pub mod paths;
pub mod pipe;
pub mod record;
pub mod secret;
pub mod suggest;
pub mod terminal;
mod words;

/// The generated gRPC types, clients and servers.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("mcpd.v1");

    /// The encoded descriptors, for server reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}

/// Where HTTP listens, on loopback, unless told otherwise.
pub const DEFAULT_PORT: u16 = 6273;

/// The version of both binaries.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
