//! Names that are close to one that was not found.

/// `; did you mean ...?` with the known names that are closest to `wanted`, or nothing.
pub fn suggestions<T: AsRef<str>>(wanted: &str, known: impl Iterator<Item = T>) -> String {
    // Names are known without their parameters.
    let wanted = wanted.split('(').next().unwrap_or_default();
    let wanted = wanted.trim_matches(['*', '?']).to_lowercase();
    let allowed = (wanted.len() / 3).clamp(1, 4);
    let scored = known.filter_map(|name| {
        let lower = name.as_ref().to_lowercase();
        let is_near = lower.len().abs_diff(wanted.len()) <= allowed;
        let distance = is_near
            .then(|| strsim::osa_distance(&wanted, &lower))
            .filter(|&d| d <= allowed);
        let is_part = wanted.len() >= 3 && lower.contains(&wanted);
        let score = distance.or(is_part.then_some(allowed + lower.len()))?;
        Some((score, name.as_ref().to_owned()))
    });
    let closest = std::collections::BTreeSet::from_iter(scored)
        .into_iter()
        .take(5);
    match Vec::from_iter(closest.map(|(_, name)| name)).as_slice() {
        [] => String::new(),
        names => format!("; did you mean {}?", names.join(", ")),
    }
}
