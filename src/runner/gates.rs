//! Health gates between nodes.
