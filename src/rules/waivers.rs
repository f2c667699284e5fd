//! Applies the waivers of a plan.
