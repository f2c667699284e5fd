//! The template's `rollout`, with a gate for each operator that the cluster has.

use crate::upstream::operators::Operator;

/// A gate with no objects would never pass, so it is written as a comment.
pub fn rollout(operators: &[(&Operator, bool)]) -> String {
    if operators.is_empty() {
        return "  # rollout: {maxUnavailable: 25%}\n".into();
    }
    let mut text = "  rollout:\n    # maxUnavailable: 25%\n    gates:\n".to_owned();
    for &(
        Operator {
            gate,
            api_version,
            kind,
            meaning,
            expression,
            stable_for,
            timeout,
        },
        has_objects,
    ) in operators
    {
        text += &format!("      # {meaning}\n");
        if !has_objects {
            text +=
                &format!("      # The cluster has no {kind} yet, so this gate could not pass.\n");
        }
        let lines = [
            format!("- name: {gate}"),
            format!("  resource: {{apiVersion: {api_version}, kind: {kind}}}"),
            format!("  stableFor: {stable_for}"),
            format!("  timeout: {timeout}"),
            "  expr: >-".into(),
        ];
        for line in lines
            .into_iter()
            .chain(expression.iter().map(|line| format!("    {line}")))
        {
            text += &format!("      {}{line}\n", if has_objects { "" } else { "# " });
        }
    }
    text
}
