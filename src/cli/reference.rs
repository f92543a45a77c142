//! References made from the code: completions, the man page, JSON schemas, and the list of commands in docs/cli.md.

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::{Value, json};

use super::args::{Cli, Schema};
use super::{Exit, print};
use crate::config;
use crate::error::{Context, Result};
use crate::plan::file::PlanFile;

pub fn completions(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fanout", &mut script);
    print::raw(&script);
    Ok(Exit::Done)
}

pub fn man() -> Result<Exit> {
    print::raw(man_page().context("make the man page")?.as_bytes());
    Ok(Exit::Done)
}

pub fn schema(of: Schema) -> Result<Exit> {
    let mut schema = match of {
        Schema::Plan => schemars::schema_for!(PlanFile).to_value(),
        Schema::Config => config::schema(),
    };
    allow_single_strings(&mut schema);
    print::raw(format!("{schema:#}\n").as_bytes());
    Ok(Exit::Done)
}

/// Models are told of lists alone. In a file, a single string stands for a list of one.
fn allow_single_strings(schema: &mut Value) {
    if schema["items"] == json!({"type": "string"}) && schema["type"].to_string().contains("array")
    {
        schema["type"] = json!(["array", "string"]);
    }
    match schema {
        Value::Object(fields) => {
            for field in fields.values_mut() {
                allow_single_strings(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                allow_single_strings(item);
            }
        }
        _ => {}
    }
}

fn built() -> clap::Command {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    command
}

/// One page, with a subsection for each command.
fn man_page() -> std::io::Result<String> {
    let command = built();
    let mut page = Vec::new();
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned() + ".SH COMMANDS\n";
    for command in command
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        let man = Man::new(command.clone());
        let mut part = Vec::new();
        man.render_synopsis_section(&mut part)?;
        man.render_description_section(&mut part)?;
        man.render_options_section(&mut part)?;
        page += &format!(".SS {}\n", command.get_name());
        for line in String::from_utf8_lossy(&part).lines() {
            page += if line.starts_with(".SH") { ".PP" } else { line };
            page.push('\n');
        }
    }
    Ok(page
        + ".SH EXIT STATUS\n.TP\n0\nEvery task of this invocation is done, or the query succeeded.\n\
           .TP\n1\nSome task is not; the output says why and what to do next.\n\
           .TP\n2\nRefused before anything started: bad usage, plan, config or repository.\n\
           .SH FILES\n.TP\nfanout.toml\nThe repository's config, at its root.\n\
           .TP\n$XDG_CONFIG_HOME/fanout/config.toml\nThe user's config.\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARK: &str = "<!-- The rest is made from src/cli/args.rs by `just snapshots`. -->\n";

    fn section(command: &clap::Command) -> String {
        let arguments: Vec<_> = command
            .get_arguments()
            .filter(|arg| !["help", "version"].contains(&arg.get_id().as_str()))
            .collect();
        let places = arguments
            .iter()
            .filter(|arg| arg.is_positional())
            .map(|arg| format!(" {arg}"));
        let name = command.get_bin_name().unwrap_or(command.get_name());
        let about = command
            .get_long_about()
            .or(command.get_about())
            .expect("every command has help")
            .to_string();
        let mut text = format!(
            "\n### `{name}{}`\n\n{}.\n",
            places.collect::<String>(),
            about.trim_end_matches('.')
        );
        if !arguments.is_empty() {
            text += "\n| argument | meaning |\n|---|---|\n";
        }

        for arg in arguments {
            let short = arg
                .get_short()
                .map(|short| format!("`-{short}`, "))
                .unwrap_or_default();
            let values = arg
                .get_possible_values()
                .iter()
                .map(|value| format!("`{}`", value.get_name()))
                .collect::<Vec<_>>();
            let values = if values.is_empty() {
                String::new()
            } else {
                format!(": {}", values.join(", "))
            };
            let help = arg
                .get_help()
                .expect("every argument has help")
                .to_string()
                .replace('|', "\\|");
            text += &format!("| {short}`{arg}` | {help}{values} |\n");
        }
        text
    }

    #[test]
    fn the_manual_lists_every_command_as_it_is() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");
        let manual = std::fs::read_to_string(path).unwrap();
        let command = built();
        let commands = std::iter::once(&command)
            .chain(command.get_subcommands())
            .filter(|shown| !shown.is_hide_set());
        let wanted = format!(
            "{}{MARK}{}",
            manual.split(MARK).next().unwrap(),
            commands.map(section).collect::<String>()
        );
        if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
            std::fs::write(path, &wanted).unwrap();
        } else {
            assert!(
                manual == wanted,
                "docs/cli.md is stale: run this test with INSTA_UPDATE=always"
            );
        }
    }
}
