# One image for a coordinator and for a site.
FROM python:3.11-slim-bookworm AS build
# Hushfed's extras, with commas between them.
ARG EXTRAS="stats"
COPY . /source
RUN python -m venv /opt/hushfed \
    && /opt/hushfed/bin/pip install --no-cache-dir "/source${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim-bookworm
# A new named volume takes the owner of the folder that it covers. User 1000 is most often also the
# host's user, who then owns the results. The group is one that a host is unlikely to have.
RUN groupadd --gid 7447 hushfed \
    && useradd --uid 1000 --gid 7447 --no-create-home hushfed \
    && install -d -o 1000 -g 7447 -m 700 /state /state/hushfed /studies /data
COPY --from=build /opt/hushfed /opt/hushfed
ENV PATH=/opt/hushfed/bin:$PATH HUSHFED_STATE=/state XDG_DATA_HOME=/state
USER 1000:7447
WORKDIR /studies
EXPOSE 7447 7448
CMD ["hushfed", "coordinator"]
