//! The report's markup. Only the two style sheets go in unescaped.

use foldhash::HashMap;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use wattmesh_analytics::wording::{counted, length, name};
use wattmesh_chart::{Chart, Mark, Plot, legend, timeline};
use wattmesh_protocol::{Alert, AlertId};

use super::panels::{Panel, gravity, span_of};
use crate::detect::analysis::Outcome;
use crate::detect::summary::Summary;

/// The table, and each overview, show only this many of their gravest alerts.
const MAX_ROWS: usize = 1000;
const MAX_MARKS: usize = 150;
const COLUMNS: [&str; 5] = ["Start", "Lasted", "Severity", "Kind", "What happened"];
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

struct Page<'a> {
    summary: &'a Summary,
    /// The alerts in the table, by start.
    rows: Vec<&'a Alert>,
    /// The best place to look at each alert that is charted.
    charts: HashMap<AlertId, String>,
    /// The best place to read about each.
    explanations: HashMap<AlertId, String>,
}

fn panel_id(panel: &Panel<'_>) -> String {
    format!("series-{}", panel.id.0)
}

fn close_up_id(panel: &Panel<'_>, alert: &Alert) -> String {
    format!("{}-{}", panel_id(panel), alert.id)
}

fn kind(alert: &Alert) -> Markup {
    let severity = alert.severity.name();
    html! { span.kind.(severity) title=(severity) { (alert.kind.name().replace('_', " ")) } }
}

fn lasted(alert: &Alert) -> String {
    alert.end.map_or("to the end".into(), |end| length(end - alert.start))
}

pub fn render(outcome: &Outcome, summary: &Summary, panels: &[Panel<'_>]) -> Markup {
    let page = Page::new(outcome, summary, panels);
    let series = outcome.catalog.len();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "wattmesh report" }
                style { (PreEscaped(wattmesh_chart::STYLE)) (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (page.header())
                @if panels.len() > 1 && !page.rows.is_empty() { (page.glance(panels)) }
                @if !page.rows.is_empty() { (page.table()) }
                section {
                    div.heading { h2 { "Meters" } (legend()) }
                    @if panels.len() < series {
                        p.note {
                            "Charts of " (panels.len()) " of the " (series) " series: those with the worst "
                            "alerts. To see others, run on fewer files."
                        }
                    }
                    @for panel in panels { (page.panel(panel)) }
                }
                footer { "Made by wattmesh " (env!("CARGO_PKG_VERSION")) }
            }
        }
    }
}

impl<'a> Page<'a> {
    fn new(outcome: &'a Outcome, summary: &'a Summary, panels: &[Panel<'_>]) -> Self {
        let mut rows: Vec<_> = outcome.alerts.iter().collect();
        rows.sort_by_key(|alert| gravity(alert, summary.span.end));
        rows.truncate(MAX_ROWS);
        rows.sort_by_key(|alert| alert.start);
        let mut charts = HashMap::default();
        let mut explanations: HashMap<_, _> =
            rows.iter().map(|alert| (alert.id, format!("#alert-{}", alert.id))).collect();
        for panel in panels {
            charts.extend(panel.alerts.iter().map(|alert| (alert.id, format!("#{}", panel_id(panel)))));
        }
        for panel in panels {
            let close_ups = panel
                .close_ups
                .iter()
                .map(|(alert, _)| (alert.id, format!("#{}", close_up_id(panel, alert))));
            charts.extend(close_ups.clone());
            explanations.extend(close_ups);
        }
        Page { summary, rows, charts, explanations }
    }

    fn start(&self, alert: &Alert) -> String {
        self.summary.time(alert.start, "%a %-d %b %Y, %R")
    }

    fn header(&self) -> Markup {
        let summary = self.summary;
        let zone =
            summary.zone.iana_name().map_or_else(|| summary.time(summary.span.start, "UTC%:z"), String::from);
        html! {
            header {
                p.brand { "wattmesh report" }
                @if summary.alerts() == 0 {
                    h1 { "No alerts" }
                } @else {
                    h1 {
                        (counted(summary.alerts(), "alert")) " on "
                        (counted(summary.troubled_meters, "meter"))
                    }
                }
                @if summary.readings == 0 {
                    p { "There are no readings." }
                } @else {
                    p { (summary.scope()) ". Times are in " (zone) "." }
                }
                @for caveat in &summary.caveats { p.note { (caveat) } }
                ul.counts {
                    @for (severity, count) in summary.severities {
                        li.(severity.name()).none[count == 0] { b { (count) } (severity.name()) }
                    }
                    li {
                        b { (summary.meters - summary.troubled_meters) }
                        "of " (counted(summary.meters, "meter")) " with no alert"
                    }
                }
            }
        }
    }

    /// One line for each troubled series, all on one axis.
    fn glance(&self, panels: &[Panel<'_>]) -> Markup {
        let span = &self.summary.span;
        let [from, to] = [span.start, span.end].map(|time| self.summary.time(time, "%-d %b %Y"));
        html! {
            section {
                h2 { "At a glance" }
                div.card.glance {
                    span {}
                    span.ends { span { (from) } span { (to) } }
                    span {}
                    @for panel in panels.iter().filter(|panel| !panel.alerts.is_empty()) {
                        a href={ "#" (panel_id(panel)) } { (name(panel.series)) }
                        (timeline(span, &panel.extent.span, &self.marks(panel)))
                        span.number { (panel.alerts.len()) }
                    }
                }
            }
        }
    }

    fn table(&self) -> Markup {
        html! {
            section {
                h2 { "Alerts" }
                @if self.summary.alerts() > self.rows.len() as u64 {
                    p.note { "These are the " (self.rows.len()) " gravest. The command prints them all." }
                }
                div.card.alerts tabindex="0" {
                    table {
                        thead { tr { @for column in COLUMNS { th { (column) } } } }
                        tbody {
                            @for alert in &self.rows {
                                tr id={ "alert-" (alert.id) } {
                                    td { a href=[self.charts.get(&alert.id)] { (self.start(alert)) } }
                                    td { (lasted(alert)) }
                                    td { (alert.severity.name()) }
                                    td { (kind(alert)) }
                                    td { (alert.message) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    fn mark(&self, panel: &Panel<'_>, alert: &Alert) -> Mark {
        Mark {
            span: span_of(alert, panel.extent.span.end),
            severity: alert.severity,
            title: format!("{}: {}", self.start(alert), alert.message),
            link: self.explanations.get(&alert.id).cloned(),
        }
    }

    fn marks(&self, panel: &Panel<'_>) -> Vec<Mark> {
        panel.alerts.iter().take(MAX_MARKS).map(|alert| self.mark(panel, alert)).collect()
    }

    fn panel(&self, panel: &Panel<'_>) -> Markup {
        let (marks, zone, unit) = (&self.marks(panel), &self.summary.zone, &panel.unit);
        let chart =
            |plot: &Plot, marks: &[Mark], label: &str| Chart { plot, marks, unit, zone, label }.render();
        let (alerts, shown) = (panel.alerts.len(), panel.close_ups.len());
        html! {
            article.card id=(panel_id(panel)) {
                div.heading {
                    h3 { (panel.series.meter) " " small { (panel.series.channel) } }
                    p {
                        (counted(panel.extent.readings, "reading")) ", "
                        @if alerts == 0 { "no alerts" } @else { (counted(alerts as u64, "alert")) }
                        @if alerts > marks.len() { ", of which the " (marks.len()) " gravest are marked" }
                    }
                }
                (chart(&panel.overview, marks, &format!("The readings of {}", name(panel.series))))
                div.close-ups {
                    @for (alert, plot) in &panel.close_ups {
                        figure id=(close_up_id(panel, alert)) {
                            figcaption {
                                p { (kind(alert)) " " span.when { (self.start(alert)) " · " (lasted(alert)) } }
                                p { (alert.message) }
                            }
                            (chart(plot, &[self.mark(panel, alert)], "The readings around this alert"))
                        }
                    }
                }
                @if alerts > shown {
                    p.more { "These are the " (shown) " gravest. Click a mark to read about another." }
                }
            }
        }
    }
}
