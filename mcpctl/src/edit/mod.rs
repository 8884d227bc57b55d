//! Changing config files as their owner would: comments, order, mode and symlinks stay.

mod document;
mod main_file;
mod reader;
mod write;

pub use document::Document;
pub use main_file::MainFile;
pub use reader::{ask_reader, check_file, reload, report, running_status};
pub use write::{without, write};
