//! The app and its views, with no terminal and no engine.
