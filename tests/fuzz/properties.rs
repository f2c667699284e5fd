//! The fuzz target's body on seeded damage to its sample, so that it runs with every other test.

mod replay;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A host on which one volume is staged, and nothing else is amiss.
const STAGED: &[u8] = include_bytes!("corpus/collector/seed");

fn position(needle: &[u8]) -> usize {
    STAGED
        .windows(needle.len())
        .position(|window| window == needle)
        .unwrap()
}

#[test]
fn the_sample_is_clean_but_for_its_volume() {
    assert_eq!(replay::judge(STAGED), Some(false));

    let mut without = STAGED.to_vec();
    let digest = position(b"table-digest\n") + 13;
    without.splice(
        digest..digest + 64,
        unmoor::model::text::digest("").into_bytes(),
    );
    without.drain(position(b"31 20 7:3")..position(b"/dev/loop3 rw\n") + 14);
    assert_eq!(replay::judge(&without), Some(true));
}

#[test]
fn output_that_is_cut_off_is_never_clean() {
    for length in 0..STAGED.len() {
        assert_ne!(
            replay::judge(&STAGED[..length]),
            Some(true),
            "cut at {length}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damaged_output_is_never_clean(at: prop::sample::Index, dropped in 0..200_usize, inserted in prop::collection::vec(any::<u8>(), 0..4)) {
        let (mut output, at) = (STAGED.to_vec(), at.index(STAGED.len()));
        output.splice(at..(at + dropped).min(STAGED.len()), inserted);
        prop_assert_ne!(replay::judge(&output), Some(true));
    }
}

#[test]
fn a_kubelet_embedded_in_k3s_is_found_and_its_launcher_is_no_pending_restart() {
    let sample = str::from_utf8(STAGED)
        .unwrap()
        .replace("2049:77\n\nM status", "2049:1\n\nM status");
    assert_eq!(
        replay::parse(sample.as_bytes())
            .unwrap()
            .kubelet
            .unwrap()
            .changed_files
            .len(),
        1
    );

    let command_line =
        "/usr/bin/kubelet\0--config\0/k/config.yaml\0--root-dir=/k\0--feature-gates=A=true\0";
    let k3s = sample
        .replace("(kubelet)", "(k3s-agent)")
        .replace(command_line, "/usr/local/bin/k3s\0agent\0\0\0");
    let kubelet = replay::parse(k3s.as_bytes()).unwrap().kubelet.unwrap();
    assert_eq!((kubelet.pid, kubelet.changed_files.len()), (7, 0));
}
