//! What the tests stand on.

pub mod forge;
pub mod hosts;
pub mod kernel;
pub mod mcp;
pub mod model_server;
pub mod project;
pub mod scene;
pub mod skip;
pub mod svg;
pub mod terminal;
