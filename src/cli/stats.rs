//! `stats`: spend and what it bought, as tables with bars or as JSON.

use super::args::Output;
use super::{Exit, RepoContext, print};
use crate::error::{Context, Result};
use crate::plan::money::{Usage, short_count};
use crate::query::stats::{Group, Row, Stats};
use crate::text;

const BAR_CELLS: usize = 12;
/// Rows in each table when all four are shown.
const ROWS_SHOWN: usize = 14;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this table, with every row
    #[arg(long, value_name = "GROUP")]
    by: Option<Group>,
    /// Only the last N days, today included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    days: Option<u16>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit> {
    let first_day = |days: u16| {
        jiff::ZonedDateTime::now()
            .date()
            .checked_sub(jiff::Span::new().days(days - 1))
    };
    let since = args
        .days
        .map(first_day)
        .transpose()
        .context("count the days")?;
    let stats = Stats::read(&RepoContext::find().await?.layout, since)?;
    let groups = args
        .by
        .as_ref()
        .map_or(&Group::ALL[..], std::slice::from_ref);
    if args.output.json {
        print::json(&stats.json(groups, usize::MAX));
    } else if stats.rows(Group::Day).is_empty() {
        print::out(if since.is_some() {
            "Nothing was spent or landed in that time."
        } else {
            "Nothing was spent or landed yet."
        });
    } else {
        let most = if args.by.is_some() {
            usize::MAX
        } else {
            ROWS_SHOWN
        };
        let tables = groups.iter().map(|group| table(&stats, *group, most));
        print::out(
            tables
                .chain([totals(&stats)])
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    Ok(Exit::Done)
}

fn table(stats: &Stats, group: Group, most: usize) -> String {
    let rows = stats.rows(group);
    // Bars show cost, or tokens where some price is unknown or all are zero.
    let by_cost = stats.total.usage.value().is_some_and(|cost| cost.0 > 0);
    let size = |row: &Row| {
        if by_cost {
            (row.usage.cost + row.usage.list_cost).0
        } else {
            row.usage.tokens.total()
        }
    };

    let largest = rows.iter().map(|(_, row)| size(row)).max().unwrap_or(0);
    let header = [
        group.name(),
        "cost",
        "tokens",
        "landed",
        "per slice",
        "first try",
        "cache hit",
        "never landed",
        "",
    ];
    let line = |(name, row): &(&str, &Row)| {
        vec![
            text::clip(name, 40),
            row.usage.cost_text(),
            short_count(row.usage.tokens.total()),
            row.landed.to_string(),
            per_slice(row),
            percent(row.first_try_rate()),
            percent(row.cache_hit_rate()),
            if row.never_landed == Usage::default() {
                "-".into()
            } else {
                row.never_landed.cost_text()
            },
            bar(size(row), largest),
        ]
    };

    let lines: Vec<_> = [header.map(String::from).to_vec()]
        .into_iter()
        .chain(rows.iter().take(most).map(line))
        .collect();
    let mut table = print::table(&lines);
    if rows.len() > most {
        let more = rows.len() - most;
        table += &format!("and {more} more: fanout stats --by {}\n", group.name());
    }
    table
}

fn totals(stats: &Stats) -> String {
    let total = &stats.total;
    let avoided = format!(
        "{} (ESTIMATE: {} written by successful workers, less {} of the coordinator's own)",
        short_count(stats.tokens_avoided()),
        short_count(stats.worker_output),
        short_count(stats.coordinator_traffic)
    );
    let lines = [
        (
            "Spent",
            format!(
                "{} in {}",
                total.usage,
                text::count(total.calls as usize, "call")
            ),
        ),
        ("Landed slices", total.landed.to_string()),
        ("Cost per landed slice", per_slice(total)),
        (
            "First-try rate",
            format!(
                "{} ({} of {})",
                percent(total.first_try_rate()),
                total.first_try,
                total.tried
            ),
        ),
        ("Cache hit rate", percent(total.cache_hit_rate())),
        (
            "Spent on work that never landed",
            total.never_landed.to_string(),
        ),
        ("Coordinator tokens avoided", avoided),
    ];
    print::table(&lines.map(|(name, value)| vec![name.into(), value]))
}

fn per_slice(row: &Row) -> String {
    match row.cost_per_slice() {
        Some(cost) => format!("{}{cost}", if row.usage.estimated { "~" } else { "" }),
        None if row.landed > 0 => "unknown".into(),
        None => "-".into(),
    }
}

fn percent(rate: Option<f64>) -> String {
    rate.map_or("-".into(), |rate| format!("{:.0}%", rate * 100.0))
}

fn bar(size: u64, largest: u64) -> String {
    let eighths = (size as f64 / largest.max(1) as f64 * (BAR_CELLS * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
