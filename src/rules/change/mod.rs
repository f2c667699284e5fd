//! Rules about the change that a plan makes.
