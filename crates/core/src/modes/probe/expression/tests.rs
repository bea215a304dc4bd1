//! What the steps compute is tested in BPF, against C. These tests are of the text.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::modes::probe::Query;
use crate::modes::probe::fields::Scope;

fn compiled(text: &str) -> Result<(), String> {
    let compile = |filter| {
        let query = Query {
            filter: Some(filter),
            ..Query::default()
        };
        compile(&query, &Scope::of_function("uprobe:a:f", None, false)).map(drop)
    };
    text.parse().and_then(compile).map_err(|it| it.to_string())
}

#[test]
fn an_error_points_at_its_place() {
    for (text, marks, cause) in [
        ("arg0 >", "      ^", "expected a value"),
        ("arg0 = 5", "     ^", "expected =="),
        ("(arg0 > 1", "         ^", "closing parenthesis"),
        ("arg0 > 4k", "       ^^", "expected a number"),
        ("1 && agr1 > 0", "     ^^^^", "did you mean arg1"),
        ("str(arg0) > 1", "^^^^^^^^^", "is a string"),
        (
            "arg0 == 'é'",
            "^^^^^^^^^^^",
            "compares a number with a string",
        ),
        ("(size_t)retval < 0", "^^^^^^^^^^^^^^^^^^", "never true"),
        ("comm == \"sh", "        ^^^", "has no end"),
    ] {
        let said = compiled(text).unwrap_err();
        assert!(said.contains(cause), "{said}");
        assert!(
            said.ends_with(&format!("\n    {text}\n    {marks}")),
            "{said}"
        );
    }
}

#[test]
fn expressions_past_the_limits_are_refused() {
    let kept = Vec::from_iter((0..7).map(|it| format!("retval != arg{it}")));
    for text in [
        "(".repeat(500),
        "-".repeat(5000),
        "arg0+".repeat(200) + "1",
        "arg0+(".repeat(12) + "arg1" + &")".repeat(12),
        kept.join("&&"),
    ] {
        compiled(&text).unwrap_err();
    }
    compiled(&kept[..6].join("&&")).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), cases: 2000, ..Default::default() })]

    #[test]
    fn any_text_compiles_or_gets_a_message(
        text in r#"(arg[01]|retval|args\.|str\(|\(int\)|[-()!~<=&|"',é\\ ]|0x|7){0,14}"#,
    ) {
        prop_assert!(compiled(&text).err().is_none_or(|it| it.contains('^') || it.contains("too long")));
    }
}
