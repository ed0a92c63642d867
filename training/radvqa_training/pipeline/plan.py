"""What a recipe trains on given data: the labeled tasks, their domains, and each network's samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from radvqa.bundle.tasks import ANY_DOMAIN, SIDES
from radvqa.errors import InvalidInputError
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.config.recipe import Recipe
from radvqa_training.config.tasks import DomainSettings, TaskDefinition, TaskSettings, TaskType
from radvqa_training.data.labeling import LabeledSet
from radvqa_training.data.records import DOMAIN_TASK, TABLE_SOURCE, ImageFile, Sample
from radvqa_training.tasks.domains import MIN_DOMAIN_SIZE, Domain


@dataclass(frozen=True)
class NetworkPlan:
    """A network, and the samples in its domains with only the labels that it predicts."""

    settings: NetworkSettings
    tasks: Sequence[TaskDefinition]
    samples: Sequence[Sample]

    @property
    def training_samples(self) -> list[Sample]:
        return [
            sample for sample in self.samples if sample.image.source not in self.settings.excluded_sources
        ]


def _declare_custom_task(task_type: TaskType) -> TaskSettings:
    return TaskSettings(
        type=task_type, domains=(), aggregation="any" if task_type == "multilabel" else "mean"
    )


class Plan:
    """The recipe's declarations, reduced to what the data supports and extended by a user's own tasks.

    A task that a user's table labels outside the declared domains gets a domain of the table's images.
    If no network of the recipe takes that task, the first network without `domains` does.
    """

    def __init__(self, recipe: Recipe, data: LabeledSet) -> None:
        self._recipe, self._samples = recipe, data.samples
        declared = {
            name: Domain.from_labels(name, settings, data.samples)
            for name, settings in recipe.domains.items()
        }
        self.domains = {
            name: domain for name, domain in declared.items() if len(domain.members) >= MIN_DOMAIN_SIZE
        }
        self._built_in_tasks = data.tasks.keys() & recipe.tasks.keys()
        self._table_domains: dict[str, str] = {}  # By task.
        self._definitions = {
            name: self._define_task(
                name, task.labels, recipe.tasks.get(name) or _declare_custom_task(task.type)
            )
            for name, task in data.tasks.items()
            if name != DOMAIN_TASK and (name not in recipe.tasks or not recipe.tasks[name].source_task)
        }
        self.networks = self._plan_networks()
        if not self.served_networks:
            raise InvalidInputError(
                "no_rows",
                f"No row of the data is about the recipe's topics: {', '.join(recipe.topics)}. "
                "A table can state each row's topic in a `topic` column.",
            )

    @property
    def served_networks(self) -> dict[str, NetworkPlan]:
        return {name: plan for name, plan in self.networks.items() if name in self._recipe.served_networks}

    @cached_property
    def tasks(self) -> dict[str, TaskDefinition]:
        """The tasks of the served networks, then the laterality tasks whose source has boxes."""
        tasks = {task.name: task for plan in self.served_networks.values() for task in plan.tasks}
        for name, settings in self._recipe.tasks.items():
            if (source := settings.source_task) in tasks and any(
                sample.boxes.get(source) and plan.settings.patch_pooling
                for plan in self.served_networks.values()
                for sample in plan.samples
            ):
                tasks[name] = self._define_task(name, SIDES, settings)
        return tasks

    @property
    def retrieval_network(self) -> str:
        """The network whose features are indexed: one that ranks by retrieval, else one for all images."""
        networks = self.served_networks
        return max(
            networks,
            key=lambda name: (
                any(task.type == "retrieval_ranked" for task in networks[name].tasks),
                not networks[name].settings.domains,
            ),
        )

    def select_domains(self, task_names: Collection[str]) -> dict[str, Domain]:
        """Return the domains that the named tasks use."""
        used = {domain for name in task_names for domain in self.tasks[name].settings.list_all_domains()}
        return {name: domain for name, domain in self.domains.items() if name in used}

    def find_domain(self, image: ImageFile, domains: Sequence[str]) -> str | None:
        """Return the first of `domains` that holds the image."""
        return next(
            (name for name in domains if name == ANY_DOMAIN or image in self.domains[name].members), None
        )

    def find_network(self, task: str, domain: str) -> str | None:
        """Return the served network that predicts a task in a domain, preferring a specialist."""
        candidates = [
            (not plan.settings.domains, name)
            for name, plan in self.served_networks.items()
            if self._definitions[task] in plan.tasks and self._is_in_scope(plan.settings, task, domain)
        ]
        return min(candidates)[1] if candidates else None

    def _define_task(self, name: str, labels: tuple[str, ...], settings: TaskSettings) -> TaskDefinition:
        """Keep the domains that have images, and add the domain of a user's table."""
        table_samples = [
            sample
            for sample in self._samples
            if sample.image.source == TABLE_SOURCE and (sample.labels.get(name) or sample.states.get(name))
        ]
        table_domain = f"{name}_images"
        if self._is_own_question(name, settings):
            specific_domains = tuple(domain for domain in settings.domains if domain != ANY_DOMAIN)
            settings = settings.model_copy(update={"domains": specific_domains})
        if table_samples and ANY_DOMAIN not in settings.domains:
            description = DomainSettings(description=f"images like those that '{name}' was trained on")
            self.domains[table_domain] = Domain(
                description, frozenset(sample.image for sample in table_samples)
            )
            self._table_domains[name] = table_domain

        def resolve_domains(domains: Sequence[str], is_in_table: bool) -> tuple[str, ...]:
            candidates = [*domains, table_domain] if is_in_table else domains
            return tuple(domain for domain in candidates if domain == ANY_DOMAIN or domain in self.domains)

        table_labels = {label for sample in table_samples for label in sample.states.get(name, ())}
        label_domains = {
            label: resolve_domains(settings.get_label_domains(label), label in table_labels)
            for label in (labels if settings.type == "multilabel" else ())
        }
        update = {"domains": resolve_domains(settings.domains, True), "label_domains": label_domains}
        return TaskDefinition(name, labels, settings.model_copy(update=update))

    def _is_own_question(self, name: str, settings: TaskSettings) -> bool:
        """Return whether tables teach just this multiclass task of the recipe, as one of AP and PA does."""
        return (
            settings.type == "multiclass"
            and self._built_in_tasks == {name}
            and all(sample.image.source == TABLE_SOURCE for sample in self._samples)
        )

    def _plan_networks(self) -> dict[str, NetworkPlan]:
        """Return the networks that have training samples, in the order of fitting: teachers first."""
        specialists = self._plan_specialists()
        plans = self._plan_generalists(specialists) | specialists
        return dict(sorted(plans.items(), key=lambda item: item[0] in self._recipe.served_networks))

    def _plan_specialists(self) -> dict[str, NetworkPlan]:
        """Plan each network with `domains` that has a training sample in one of them."""
        plans = {}
        for name, settings in self._recipe.networks.items():
            if domains := [domain for domain in settings.domains if domain in self.domains]:
                plan = self._plan_network(settings, settings.topics, {})
                if any(self.find_domain(sample.image, domains) for sample in plan.training_samples):
                    plans[name] = plan
        return plans

    def _plan_generalists(self, specialists: Mapping[str, NetworkPlan]) -> dict[str, NetworkPlan]:
        """Plan each network without `domains`. The first served one also takes the unassigned tasks."""
        served = self._recipe.served_networks
        delegated = {
            task.name: plan.settings.domains
            for name, plan in specialists.items()
            for task in plan.tasks
            if name in served
        }
        generalists = {
            name: network for name, network in self._recipe.networks.items() if not network.domains
        }
        assigned = {topic for network in generalists.values() for topic in network.topics} | delegated.keys()
        unassigned = [name for name in self._table_domains if name not in assigned]
        plans = {}
        for name, settings in generalists.items():
            topics = [*settings.topics]
            if name in served:
                topics, unassigned = topics + unassigned, []
            if (plan := self._plan_network(settings, topics, delegated)).training_samples:
                plans[name] = plan
        return plans

    def _plan_network(
        self, settings: NetworkSettings, topics: Sequence[str], delegated: Mapping[str, Collection[str]]
    ) -> NetworkPlan:
        """`delegated` gives, by task, the domains in which a specialist predicts it."""

        def is_predicted(image: ImageFile, task: str, domains: Sequence[str]) -> bool:
            domain = self.find_domain(image, domains)
            if domain is None or domain in delegated.get(task, ()):
                return False
            return self._is_in_scope(settings, task, domain)

        tasks = [self._definitions[topic] for topic in topics if topic in self._definitions]
        samples = []
        for sample in self._samples:
            labels, states, boxes = {}, {}, {}
            for task in tasks:
                name, image = task.name, sample.image
                if sample.labels.get(name) and is_predicted(image, name, task.settings.domains):
                    labels[name] = sample.labels[name]
                if known := {
                    label: state
                    for label, state in sample.states.get(name, {}).items()
                    if is_predicted(image, name, task.settings.get_label_domains(label))
                }:
                    states[name] = known
                    boxes[name] = {
                        label: value for label, value in sample.boxes.get(name, {}).items() if label in known
                    }
            if labels or states:
                samples.append(replace(sample, labels=labels, rows=(), states=states, boxes=boxes))
        labeled = {
            name
            for sample in samples
            if sample.image.source not in settings.excluded_sources
            for name in (*sample.labels, *sample.states)
        }
        return NetworkPlan(settings, [task for task in tasks if task.name in labeled], samples)

    def _is_in_scope(self, settings: NetworkSettings, task: str, domain: str) -> bool:
        return not settings.domains or domain in (*settings.domains, self._table_domains.get(task))
