"""A kind of import contract that import-linter lacks."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class StandardLibrary(Contract):
    """The modules import only each other and the standard library, but for the listed exceptions."""

    modules = fields.ListField(subfield=fields.StringField())
    exceptions = fields.ListField(subfield=fields.StringField())
    gateway = fields.ListField(subfield=fields.StringField())
    gateway_libraries = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        ours = {each for package in self.modules for each in (package, *graph.find_descendants(package))}
        foreign = {
            f"{module} -> {imported}"
            for module in ours
            for imported in graph.find_modules_directly_imported_by(module) - ours - sys.stdlib_module_names
        }
        of_the_gateway = {
            f"llamarig.agent.gateway.{module} -> {library}"
            for module in self.gateway
            for library in self.gateway_libraries
        }
        offending = sorted(foreign - set(self.exceptions) - of_the_gateway)
        return ContractCheck(kept=not offending, metadata={"offending": offending})

    def render_broken_contract(self, check):
        for each in check.metadata["offending"]:
            output.print_error(each)
