//! Builders and settings that the unit tests share.

mod world;

pub use world::*;

use proptest::test_runner::{Config, RngSeed};

/// Property tests run the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x756e_6d6f_6f72),
        failure_persistence: None,
        ..Config::default()
    }
}
