//! Whatever a host prints, the parsers and the rules do not panic, and a volume in a table is never "clean".
#![no_main]

#[path = "../replay.rs"]
mod replay;

libfuzzer_sys::fuzz_target!(|output: &[u8]| {
    replay::judge(output);
});
