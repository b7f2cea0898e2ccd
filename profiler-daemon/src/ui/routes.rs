//! The answers that the page asks for.

use anyhow::{Error, Result, bail};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use inflight_proto::v1;
use tokio::task::spawn_blocking;

use super::question::Question;
use super::sources::Sources;
use crate::formats::{self, html::Graph};
use crate::profile::Profile;
use crate::query;

type Parameters = Query<Vec<(String, String)>>;

fn or_complaint(answer: Result<Response>) -> Response {
    answer.unwrap_or_else(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")).into_response())
}

async fn profiles(sources: &Sources, question: &Question) -> Result<(Profile, Option<Profile>)> {
    let mut backend = sources.backend(question)?;
    let request = |selection| v1::QueryRequest { selection, ..Default::default() };
    let profile = backend.merge(request(question.selection()?)).await?;
    match question.base()? {
        Some(base) => Ok((profile, Some(backend.merge(request(Some(base))).await?))),
        None => Ok((profile, None)),
    }
}

pub async fn view(
    State(sources): State<Sources>,
    Path((_, view)): Path<(String, String)>,
    Query(parameters): Parameters,
) -> Response {
    or_complaint(answer(sources, &view, &Question::new(parameters)).await)
}

async fn answer(mut sources: Sources, view: &str, question: &Question) -> Result<Response> {
    let mut backend = sources.backend(question)?;
    let (selection, ranking) = (question.selection()?, question.ranking());
    Ok(match view {
        "timeline" => {
            let (group_by, max_steps) =
                (question.text("by"), question.text("steps").parse().unwrap_or(0));
            let request = v1::GetTimelineRequest { selection, group_by, max_steps, max_series: 0 };
            Json(sources.client.timeline(request).await?).into_response()
        }
        "heat" => Json(query::heat(&sources.captured(question)?[0], &selection)?).into_response(),
        "graph" => {
            let (profile, base) = profiles(&sources, question).await?;
            spawn_blocking(move || Json(Graph::new(&profile, base.as_ref())).into_response())
                .await?
        }
        "top" => Json(backend.top(v1::GetTopRequest { selection, ranking }).await?).into_response(),
        "diff" => {
            let request = v1::GetDiffRequest { selection, base: question.base()?, ranking };
            Json(backend.diff(request).await?).into_response()
        }
        "callers" => {
            let request =
                v1::GetCallersRequest { selection, function: question.text("function"), limit: 0 };
            Json(backend.callers(request).await?).into_response()
        }
        "values" => {
            let request =
                v1::ListLabelValuesRequest { selection, label: question.text("key"), limit: 0 };
            Json(backend.label_values(request).await?).into_response()
        }
        _ => bail!("there is no such view"),
    })
}

pub async fn capture(State(sources): State<Sources>, Query(parameters): Parameters) -> Response {
    let id = async {
        let duration =
            query::time::duration(&Question::new(parameters).text("for")).map_err(Error::msg)?;
        Ok(Json(sources.capture(duration).await?).into_response())
    };
    or_complaint(id.await)
}

pub async fn download(
    State(sources): State<Sources>,
    Path((_, name)): Path<(String, String)>,
    Query(parameters): Parameters,
) -> Response {
    let file = async {
        let format = formats::of_path(name.as_ref()).map_err(Error::msg)?;
        let (profile, base) = profiles(&sources, &Question::new(parameters)).await?;
        let bytes = spawn_blocking(move || {
            let mut bytes = Vec::new();
            (format.write)(&profile, base.as_ref(), &mut bytes).map(|()| bytes)
        });
        let disposition = format!("attachment; filename=inflight{}", format.extension);
        let headers = [
            (header::CONTENT_TYPE, format.media_type.to_owned()),
            (header::CONTENT_DISPOSITION, disposition),
        ];
        Ok((headers, bytes.await??).into_response())
    };
    or_complaint(file.await)
}
