//! Differential profiles in the viewer.

use crate::browser::Browser;
use crate::profiles::{changed, read};

#[test]
fn a_differential_profile_shows_what_grew_and_what_went() {
    let mut page = Browser::showing(&changed());
    assert_eq!(page.text("legend"), "more than the base less unchanged");
    assert_eq!(page.text("status"), "+20 samples (+20.00%) all");
    // Of 220 in all, `gone` has 20, `grown` 30 + 70 and `same` 50 + 50.
    let grown = "grown native · app Total +40 samples +40.00% Self +40 samples +40.00% \
        Base 30 samples 30.00% Now 70 samples 58.33%";
    assert_eq!(page.hover(0.3, 2), grown);
    assert!(
        page.hover(0.05, 2)
            .starts_with("gone native · app Total −20 samples −20.00% ")
    );
    let (less, same, more) = ("#7fb6f0ff", "#dcdee2ff", "#f58f80ff");
    let colours = [15.0, 75.0, 85.0, 215.0].map(|at| page.colour(at / 220.0, 2));
    assert_eq!(colours, [less, same, more, same]);
    assert_eq!(page.search("/^g/"), "Matched +20 samples (+20.00%)");
    page.press(&["Escape", "2"]);
    let rows = [
        "+40 +40.00% +40 +40.00% 30.00% 58.33% grown app",
        "−20 −20.00% −20 −20.00% 20.00% 0.00% gone app",
        "+20 +20.00% 100.00% 100.00% main app",
        "0 0.00% 0 0.00% 50.00% 41.67% same app",
    ];
    assert_eq!(page.texts("#list tbody tr"), rows);
}

#[test]
fn the_footer_has_the_true_totals_and_says_how_the_base_is_scaled() {
    let mut profile = changed();
    let mut page = Browser::showing(&profile);
    assert_eq!(
        page.text("totals"),
        "Base 100 samples, now 120 samples. A box shows how its weight changed."
    );

    let scale = profile.normal_scale();
    profile.scale_base(&scale);
    profile.notes = vec![("base".into(), "old, scaled to the same total".into())];
    // A stored comparison may not say by how much.
    page.show(&profile);
    assert_eq!(page.text("status"), "120 samples all");
    assert!(
        page.text("totals")
            .starts_with("Now 120 samples. The base is scaled to ")
    );

    profile.note_base_scale(&scale);
    page.show(&profile);
    assert_eq!(page.text("notes"), "base old, scaled to the same total");
    let main = page.hover(0.5, 1);
    assert!(
        main.contains("Total no change 0.00% ") && main.contains("Base, scaled 120 "),
        "{main}"
    );
    page.press(&["Escape"]);
    for tab in ["1", "2"] {
        page.press(&[tab]);
        assert_eq!(
            page.text("status"),
            "+20 samples (+20.00%) all, before scaling"
        );
        assert_eq!(
            page.text("totals"),
            "Base 100 samples, now 120 samples. \
            The base is scaled ×1.2 to the same total, so a box shows how its share changed."
        );
    }
}

#[test]
fn increases_come_first_on_request() {
    let base = read("t;fell;--;w 90\nt;rose;--;w 10\nt;dipped;--;w 30\n");
    let now = read("t;fell;--;w 10\nt;rose;--;w 15\nt;dipped;--;w 20\n");
    let mut page = Browser::showing(&now.against(base).unwrap());
    page.press(&["2"]);
    page.search("/^(fell|rose|dipped)$/");
    assert_eq!(page.texts("td.name"), ["fell", "dipped", "rose"]);
    page.follow("#increases", "Increases first");
    page.reload();
    assert_eq!(page.texts("td.name"), ["rose", "dipped", "fell"]);
    page.press(&["3"]);
    assert_eq!(page.texts("td.party")[0], "t rose");
    page.press(&["+"]);
    assert_eq!(page.texts("td.party")[0], "t fell");
}
