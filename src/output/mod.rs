//! One event stream and one report, drawn in every format.
